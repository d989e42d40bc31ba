#include "control/intel/status.h"

json_t *status_condition(const json_t *status, const char *type)
{
    for_each_json (condition, json_at(status, "conditions"))
        if (streq(json_text_at(condition, "type"), type))
            return condition;
    return NULL;
}

struct verdict {
    const char *type;
    bool holds;
    const char *reason, *message;
};

static json_t *condition_of(const json_t *resource, struct verdict verdict, const char *now)
{
    const json_t *old = status_condition(json_at(resource, "status"), verdict.type);
    const char *status = verdict.holds ? "True" : "False";
    const char *since = json_text_at(old, "lastTransitionTime");
    AUTO_FREE char *message = xstrdup(verdict.message ? verdict.message : "");
    text_make_printable(message);
    return json_pack("{ss ss ss ss sI ss}", "type", verdict.type, "status", status,         //
                     "reason", verdict.reason, "message", message,                          //
                     "observedGeneration", json_int_at(resource, "metadata", "generation"), //
                     "lastTransitionTime",
                     since && streq(json_text_at(old, "status"), status) ? since : now);
}

static json_t *readiness(const struct situation *situation, const char *now)
{
    const json_t *status = json_at(situation->daemonset, "status");
    json_int_t wanted = json_int_at(status, "desiredNumberScheduled");
    json_int_t ready = json_int_at(status, "numberReady");
    json_int_t updated = json_int_at(status, "updatedNumberScheduled");
    bool seen = status && json_int_at(status, "observedGeneration") >=
                              json_int_at(situation->daemonset, "metadata", "generation");
    AUTO_FREE char *counts =
        xprintf("of %lld nodes, %lld are ready and %lld up to date", wanted, ready, updated);
    struct verdict verdict = {"Ready", false, "Progressing",
                              seen ? counts : "its DaemonSet is new or has changed"};
    if (situation->trouble)
        verdict = (struct verdict){"Ready", false, situation->trouble_reason, situation->trouble};
    else if (seen && !wanted)
        verdict = (struct verdict){"Ready", false, "NoNodes",
                                   "no node matches its nodeSelector and tolerations"};
    else if (seen && ready >= wanted && updated >= wanted)
        verdict = (struct verdict){"Ready", true, "AllNodesReady", counts};
    return condition_of(situation->resource, verdict, now);
}

/* A resource that is older than the webhook has not been through it. */
static json_t *validity(const struct situation *situation, const char *now)
{
    AUTO(strings) warnings = {0};
    AUTO(buf) text = {0};
    struct error err;
    if (spec_review(situation->kind, json_at(situation->resource, "spec"), &warnings, &err) < 0)
        return condition_of(situation->resource,
                            (struct verdict){"Valid", false, "InvalidSpec", err.text}, now);
    for (size_t i = 0; i < warnings.count; i++)
        buf_join(&text, "; ", warnings.items[i]);
    return condition_of(
        situation->resource,
        (struct verdict){"Valid", true, warnings.count ? "IgnoredFields" : "AsExpected", text.data},
        now);
}

json_t *status_make(const struct situation *situation, const char *now)
{
    const json_t *daemonset = situation->daemonset, *metadata = json_at(daemonset, "metadata");
    struct verdict overlap = {"Overlapping", situation->overlap,
                              situation->overlap ? "SameNodes" : "AsExpected", situation->overlap};
    json_t *status = json_pack("{sI sI s[ooo]}", //
                               "desiredNumberScheduled",
                               json_int_at(daemonset, "status", "desiredNumberScheduled"),     //
                               "numberReady", json_int_at(daemonset, "status", "numberReady"), //
                               "conditions", readiness(situation, now), validity(situation, now),
                               condition_of(situation->resource, overlap, now));
    if (daemonset)
        json_object_set_new(status, "controlledDaemonSet",
                            json_pack("{ss ss ss* ss* ss*}", "apiVersion", "apps/v1", "kind",
                                      "DaemonSet",                                      //
                                      "namespace", json_text_at(metadata, "namespace"), //
                                      "name", json_text_at(metadata, "name"), "uid",
                                      json_text_at(metadata, "uid")));
    if (situation->nodes && situation->nodes->count)
        json_object_set_new(status, "nodeNames", json_array());
    for (size_t i = 0; situation->nodes && i < situation->nodes->count; i++)
        json_array_append_new(json_at(status, "nodeNames"),
                              json_string(situation->nodes->items[i]));
    return status;
}
