#include "plan/attach_steps.h"

enum {
    FIRST_RETRY_MS = 250,
    FIRST_SETBACK_MS = 1000,
    MOST_RETRY_MS = 30000,
    STRANGER_MS = 300000,
    FORGET_MS = 3600000
};

void recall_start(struct recall *recall)
{
    *recall = (struct recall){.setbacks = {json_object(), json_object()},
                              .idle = json_object(),
                              .refusals = json_object()};
}

void recall_done(struct recall *recall)
{
    errand_done(&recall->answer);
    json_decref(recall->setbacks[ATTACHING]);
    json_decref(recall->setbacks[DETACHING]);
    json_decref(recall->idle);
    json_decref(recall->refusals);
    json_decref(recall->troubles);
}

void recall_set_back(struct recall *recall, int way, const char *owner, const char *why,
                     int64_t now, int64_t least_ms)
{
    const char *key;
    json_t *old;
    void *next;
    json_object_foreach_safe (recall->setbacks[way], next, key, old)
        if (json_int_at(old, "until") < now - FORGET_MS)
            json_object_del(recall->setbacks[way], key);
    int failures = (int)json_int_at(recall->setbacks[way], owner, "failures") + 1;
    json_int_t until = now + max64(least_ms, backoff_ms(failures, FIRST_SETBACK_MS, MOST_RETRY_MS));
    json_object_set_new(recall->setbacks[way], owner,
                        json_pack("{si sI ss}", "failures", failures, "until", until, "why", why));
}

bool recall_shuns(const struct recall *recall, const char *owner, int64_t now)
{
    return json_int_at(recall->setbacks[ATTACHING], owner, "until") > now;
}

bool is_set_back(const struct scene *scene, struct move *move, int way, const char *owner)
{
    int64_t left = json_int_at(scene->recall->setbacks[way], owner, "until") - scene->now;
    if (left > 0)
        move->again_ms = move->again_ms ? min64(move->again_ms, left) : left;
    return left > 0;
}

void recall_hear(struct recall *recall, struct errand *errand, int64_t now)
{
    if (errand->kind == ERRAND_CHECK) {
        recall->checked_at = now;
        if (errand->outcome == OUTCOME_DONE) {
            json_decref(recall->troubles);
            recall->troubles = MOVE(errand->findings);
        }
        errand_done(errand);
        return;
    }
    if (errand->kind == ERRAND_CHOOSE && errand->outcome != OUTCOME_FAILED)
        recall->stranger_until = errand->outcome == OUTCOME_STRANGER ? now + STRANGER_MS : 0;
    recall->untried_since = errand->untried ? errand->since : 0;
    recall->failures = errand->since == recall->answer.since ? recall->failures + 1 : 1;
    recall->retry_at = now + backoff_ms(recall->failures, FIRST_RETRY_MS, MOST_RETRY_MS);
    errand_done(&recall->answer);
    recall->answer = *errand;
    *errand = (struct errand){0};
}

const struct errand *answer_of(const struct scene *scene, enum errand_kind kind)
{
    const struct errand *answer = &scene->recall->answer;
    return answer->kind == kind && answer->since == scene->berth->journal.change.since ? answer
                                                                                       : NULL;
}

bool backs_off(const struct scene *scene, struct move *move, enum errand_kind kind)
{
    const struct errand *answer = answer_of(scene, kind);
    if (answer)
        wait_for(scene, move, true, "%s", answer->why.text);
    else
        wait_for(scene, move, false, "asking the fabric");
    if (!answer || scene->now >= scene->recall->retry_at)
        return false;
    move->again_ms = scene->recall->retry_at - scene->now;
    return true;
}
