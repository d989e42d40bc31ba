#include "features/partition/model/counts.h"

#include "base/text.h"
#include "features/partition/model/names.h"

json_t *counts_read(const json_t *annotations)
{
    json_t *counts = json_object(), *value;
    const char *key;
    json_object_foreach ((json_t *)annotations, key, value)
        if (text_starts(key, NODE_PLAN_COUNTS))
            json_object_set(counts, key + strlen(NODE_PLAN_COUNTS), value);
    return counts;
}

json_t *counts_read_own(const json_t *annotations)
{
    const char *text = json_text_at(annotations, NODE_PLAN_OWN_COUNTS);
    struct error ignored; /* all counts then seem to be by hand, and the copy is written anew */
    AUTO_JSON *own = NULL;
    if (text && json_at(annotations, NODE_PLAN_PARTITIONS))
        own = json_read(text, strlen(text), NULL, &ignored);
    if (!json_is_object(own))
        return json_object();
    return MOVE(own);
}

bool counts_lack_own(const json_t *annotations)
{
    return json_at(annotations, NODE_PLAN_PARTITIONS) &&
           !json_at(annotations, NODE_PLAN_OWN_COUNTS);
}

bool counts_are_by_hand(const json_t *annotations)
{
    AUTO_JSON *counts = counts_read(annotations), *own = counts_read_own(annotations);
    return !counts_lack_own(annotations) && !json_equal(counts, own);
}

void counts_write_own(json_t *annotations, const json_t *counts)
{
    AUTO_FREE char *text = json_write(counts);
    json_object_set_new(annotations, NODE_PLAN_OWN_COUNTS, json_string(text));
}
