/* The one request of the composable resource operator: it sets a node's count of one model. */
#include "fabric/protocol.h"

void sunfish_next(struct talk *talk)
{
    const struct errand *errand = talk->errand;
    if (*talk->rejection.text)
        talk_end(talk, errand->in_doubt ? OUTCOME_FAILED : OUTCOME_REFUSED, "%s",
                 talk->rejection.text);
    else if (talk->writes && !talk->stale)
        talk_end(talk, OUTCOME_DONE, "%s", "");
    else /* the standard spells it RequestedCount, but this is what those servers are sent */
        talk_write(talk, "PATCH", REDFISH_ROOT "Systems/System", NULL,
                   json_pack("{ss s{s[{sI ss ss}]}}", "Name", errand->node, "Processors", "Members",
                             "@Redfish.RequestCount", (json_int_t)errand->count, "ProcessorType",
                             "GPU", "Model", errand->model));
}
