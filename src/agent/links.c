/* Publishes how well each pair of healthy cards is linked, for the policy topology-aware. */
#include "agent/agent.h"
#include "net/loop.h"

struct survey {
    struct agent *agent;
    struct gpu_facts cards[MAX_CARDS];
    int scores[MAX_CARDS][MAX_CARDS];
    size_t count;
};

static void measure(void *arg)
{
    struct survey *survey = arg;
    for (size_t a = 0; a < survey->count; a++)
        for (size_t b = 0; b < a; b++)
            survey->scores[a][b] = survey->scores[b][a] =
                nvml_link_score(survey->cards[a].handle, survey->cards[b].handle);
}

static void measured(void *arg)
{
    AUTO_FREE struct survey *survey = arg;
    struct agent *agent = survey->agent;
    if (agent->link_survey != survey) /* the cards have changed since */
        return;
    AUTO_JSON *rows = json_array();
    for (size_t a = 0; a < survey->count; a++) {
        json_t *scores = json_object();
        for (size_t b = 0; b < survey->count; b++)
            if (a != b)
                json_object_set_new(scores, survey->cards[b].uuid,
                                    json_integer(survey->scores[a][b]));
        json_array_append_new(rows,
                              json_pack("{ss so}", "uuid", survey->cards[a].uuid, "score", scores));
    }
    free(agent->links);
    agent->links = survey->count > 1 ? json_write(rows) : NULL;
    agent->link_survey = NULL;
    inventory_publish(agent);
}

void links_refresh(struct agent *agent)
{
    struct survey *survey = agent->link_survey = NEW(survey);
    survey->agent = agent;
    for (size_t i = 0; i < agent->cards.count; i++)
        if (agent->cards.items[i].healthy)
            survey->cards[survey->count++] = agent->gpus.items[agent->cards.items[i].index].facts;
    loop_offload(measure, measured, NULL, 0, survey);
}
