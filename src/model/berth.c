#include "model/berth.h"

#include "base/quantity.h"
#include "model/host.h"
#include "model/names.h"

static int64_t amount(const json_t *list, const char *name)
{
    const char *text = json_text_at(list, name);
    struct error ignored;
    int64_t value = 0;
    if (text)
        quantity_parse_whole(text, 0, INT64_MAX / 1000, &value, &ignored);
    return value;
}

static bool has_label(const json_t *labels, const char *pair)
{
    size_t length = strcspn(pair, "=");
    AUTO_FREE char *key = xstrndup(pair, length);
    return !pair[length] || streq(json_text_at(labels, key), pair + length + 1);
}

void berth_read(struct berth *berth, const json_t *node, const struct settings *settings,
                const char *pool_label)
{
    const json_t *labels = json_at(node, "metadata", "labels");
    const json_t *annotations = json_at(node, "metadata", "annotations");
    const json_t *capacity = json_at(node, "status", "capacity");
    set_string(&berth->name, json_text_at(node, "metadata", "name"));
    set_string(&berth->uid, json_text_at(node, "metadata", "uid"));
    set_string(&berth->version, json_text_at(node, "metadata", "resourceVersion"));
    set_string(&berth->system_uuid, json_text_at(node, "status", "nodeInfo", "systemUUID"));
    set_string(&berth->product, json_text_at(labels, "nvidia.com/gpu.product"));
    set_string(&berth->reservation, json_text_at(labels, NODE_RESERVATION));
    set_string(&berth->releases, json_text_at(annotations, NODE_RELEASE));
    for (size_t i = 0; i < N_DAEMONS; i++)
        set_string(&berth->labels[i], json_text_at(labels, daemons[i].label));
    berth->in_pool = has_label(labels, pool_label);
    berth->cordoned = json_is_true(json_at(node, "spec", "unschedulable"));
    for_each_json (condition, json_at(node, "status", "conditions"))
        berth->ready |= streq(json_text_at(condition, "type"), "Ready") &&
                        streq(json_text_at(condition, "status"), "True");

    struct host host = host_read(capacity);
    berth->capacity[BERTH_CPU] = host.cpu;
    berth->capacity[BERTH_MEMORY] = host.memory;
    berth->capacity[BERTH_STORAGE] = amount(capacity, "ephemeral-storage");
    berth->capacity[BERTH_PODS] = amount(capacity, "pods");
    berth->count = amount(capacity, settings->resources[RESOURCE_COUNT]);
    berth->usable =
        amount(json_at(node, "status", "allocatable"), settings->resources[RESOURCE_COUNT]);

    struct error err;
    /* The agent puts back a report that was spoilt. */
    report_decode(&berth->report, json_text_at(annotations, NODE_REPORT), &err);
    if (journal_decode(&berth->journal, json_text_at(annotations, NODE_JOURNAL), &err) < 0)
        berth->fault = xprintf(NODE_JOURNAL ": %s", err.text);
}

void berth_done(struct berth *berth)
{
    char *texts[] = {berth->name,    berth->uid,      berth->version,     berth->system_uuid,
                     berth->product, berth->releases, berth->reservation, berth->fault};
    for (size_t i = 0; i < LENGTH(texts); i++)
        free(texts[i]);
    for (size_t i = 0; i < N_DAEMONS; i++)
        free(berth->labels[i]);
    journal_done(&berth->journal);
    report_done(&berth->report);
    *berth = (struct berth){0};
}

/* What someone else put in the list stays. */
static json_t *list_releases(const struct berth *berth, const struct journal *next)
{
    AUTO(strings) old = {0};
    AUTO(buf) list = {0};
    strings_split(&old, berth->releases);
    for (size_t i = 0; i < old.count; i++) {
        const struct guest *was = guests_find(&berth->journal.guests, old.items[i]);
        const struct guest *is = guests_find(&next->guests, old.items[i]);
        if (!(was && was->leaving) && !(is && is->leaving))
            buf_join(&list, ",", old.items[i]);
    }
    for_each_guest (guest, &next->guests)
        if (guest->leaving && guest->uuid)
            buf_join(&list, ",", guest->uuid);
    return json_pack("s?", list.data);
}

json_t *berth_patch(const struct berth *berth, const struct journal *next)
{
    const struct change_record *was = &berth->journal.change, *is = &next->change;
    json_t *labels = json_object();
    if (is->step || (was->step && streq(berth->reservation, was->holder)))
        json_object_set_new(labels, NODE_RESERVATION, json_pack("s?", is->holder));
    for (size_t i = 0; i < N_DAEMONS; i++) {
        if (is->labels[i] && !was->labels[i])
            json_object_set_new(labels, daemons[i].label, json_string("false"));
        /* A label that someone has changed since is theirs. */
        if (!is->labels[i] && was->labels[i] && streq(berth->labels[i], "false"))
            json_object_set_new(labels, daemons[i].label, json_string(was->labels[i]));
    }
    json_t *spec = is->cordoned == was->cordoned
                       ? NULL
                       : json_pack("{so?}", "unschedulable", is->cordoned ? json_true() : NULL);
    AUTO_FREE char *text = journal_encode(next);
    return json_pack("{s{ss? so s{ss? so}} so*}", "metadata", "resourceVersion", berth->version,
                     "labels", labels, "annotations", NODE_JOURNAL, text, NODE_RELEASE,
                     list_releases(berth, next), "spec", spec);
}
