#include "features/gang/model/status.h"

#include "kube/client.h"

static bool has_other_writer(const json_t *object)
{
    for_each_json (entry, json_at(object, "metadata", "managedFields"))
        if (json_at(entry, "fieldsV1", "f:status", "f:phase") &&
            !streq(json_text_at(entry, "manager"), KUBE_FIELD_MANAGER))
            return true;
    return false;
}

static const char *phase_of_plugins(const struct gang *gang)
{
    const struct gang_counts *counts = &gang->counts;
    size_t minimum = (size_t)gang->terms.minimum, going = counts->running + counts->succeeded;
    if (counts->succeeded >= minimum)
        return "Finished";
    if (counts->failed && counts->failed + going >= minimum)
        return "Failed";
    if (going >= minimum)
        return "Running";
    if (gang->group.n_members + counts->succeeded + counts->failed >= minimum)
        return "Scheduling";
    return "Pending";
}

/* The controller of a Volcano Job makes no pods while the phase is Pending. */
static const char *phase_of_volcano(const struct gang *gang)
{
    const struct gang_counts *counts = &gang->counts;
    if (counts->succeeded + counts->failed >= (size_t)gang->terms.minimum && !gang->group.n_members)
        return "Completed";
    if (gang->has_run)
        return "Running";
    return "Inqueue";
}

static void set_count(json_t *changes, const json_t *status, const char *key, size_t count)
{
    if (json_int_at(status, key) != (json_int_t)count)
        json_object_set_new(changes, key, json_integer((json_int_t)count));
}

static void add_start(json_t *changes, const struct gang *gang, const json_t *status)
{
    if (!json_at(status, "scheduleStartTime")) {
        AUTO_FREE char *now = xprintf("%.19sZ", timestamp_now().text);
        json_object_set_new(changes, "scheduleStartTime", json_string(now));
    }
    for_each_member (info, gang)
        if (mark_of(info)->owners && !json_at(status, "occupiedBy"))
            json_object_set_new(changes, "occupiedBy", json_string(mark_of(info)->owners));
}

json_t *gang_status_changes(const struct gang *gang)
{
    const json_t *status = json_at(gang->object, "status");
    const char *stored = json_text_at(status, "phase");
    enum status_form form = gang->spelling->status;
    if (form == STATUS_NONE || !gang->terms.minimum)
        return NULL;
    bool is_final = streq(stored, "Finished") || streq(stored, "Failed");
    /* In Volcano the status is the scheduler's to write, whoever has set its first phase. */
    if (form == STATUS_OF_PLUGINS && (is_final || has_other_writer(gang->object)))
        return NULL;
    AUTO_JSON *changes = json_object();
    const char *phase = form == STATUS_OF_VOLCANO ? phase_of_volcano(gang) : phase_of_plugins(gang);
    if (!streq(phase, stored))
        json_object_set_new(changes, "phase", json_string(phase));
    set_count(changes, status, "running", gang->counts.running);
    set_count(changes, status, "succeeded", gang->counts.succeeded);
    set_count(changes, status, "failed", gang->counts.failed);
    if (form == STATUS_OF_PLUGINS && !streq(phase, "Pending"))
        add_start(changes, gang, status);
    if (!json_object_size(changes))
        return NULL;
    return json_incref(changes);
}
