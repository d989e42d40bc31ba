#include "control/warnings.h"
#include "core/feed.h"
#include "features/gang/model/status.h"
#include "features/gang/plan/line.h"
#include "fuzz.h"

static void put(struct ledger *ledger, const json_t *object)
{
    const struct settings *settings = fuzz_settings();
    const char *kind = text_or(json_text_at(object, "kind"), "Pod");
    AUTO(warnings) warnings = {0};
    warnings_find(&warnings, kind, object, settings);
    const char *name = json_text_at(object, "metadata", "name");
    for (const struct ledger_source *source = gang_ledger_hooks.sources; source->path; source++)
        if (name && streq(kind, "PodGroup"))
            source->put(ledger, "ns", name, object, settings);
    struct pod *pod = pod_read(object, settings);
    if (pod)
        ledger_put_pod(ledger, pod);
    if (streq(kind, "Ended"))
        gang_put_ended(ledger, object, settings);
}

/* A list of Pods and PodGroups goes into a ledger, and each gang is then described. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO(ledger) ledger = {0};
    AUTO_JSON *objects = json_read((const char *)data, size, NULL, &err);
    for_each_json (object, objects)
        put(&ledger, object);
    for_each_gang (gang, &ledger) {
        json_decref(gang_status_changes(gang));
        free(gang_describe(gang));
        if (gang->fault && gang->terms.minimum)
            abort();
    }
    return 0;
}
