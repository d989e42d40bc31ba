#include "features/fabric/model/provisional_uuid.h"

static size_t count_claims(json_t *resources, const char *node, const char *uuid)
{
    size_t count = 0;
    const char *name;
    json_t *resource;
    json_object_foreach (resources, name, resource)
        if (streq(cro_target_node(resource), node) &&
            streq(json_text_at(resource, "status", "device_id"), uuid))
            count++;
    return count;
}

void provisional_uuid_drop(struct attach_request *request, const json_t *object, json_t *resources)
{
    if (json_at(object, "metadata", "annotations", REQUEST_NODE_UID))
        return; /* kerf wrote the status */
    bool was_seen = streq(json_text_at(object, "status", "state"), "Online");
    for_each_attached_card (card, &request->inherited)
        if (card->uuid && (!was_seen || count_claims(resources, request->node, card->uuid) > 1))
            free(MOVE(card->uuid));
}
