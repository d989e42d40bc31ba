#include "cmd/simulate/quotas.h"

#include <strings.h>

#include "base/documents.h"
#include "base/quantity.h"
#include "control/warnings.h"
#include "core/feed.h"

enum { MAX_QUOTAS = 10000 };

struct quota_reader {
    json_t *quotas;
    const struct settings *settings;
    struct strings *notes;
    size_t n_found, n_others;
    char *first_other;
};

static void quota_reader_done(struct quota_reader *reader)
{
    free(reader->first_other);
}

/* NULL if no module reads that version of that kind. */
static const struct ledger_source *source_of(const json_t *object)
{
    AUTO_FREE char *path = xprintf("/apis/%s/%ss", text_or(json_text_at(object, "apiVersion"), ""),
                                   json_text_at(object, "kind"));
    const struct ledger_source *sources[MAX_LEDGER_SOURCES];
    size_t count = ledger_sources(&(struct ledger){0}, NULL, sources);
    for (size_t i = 0; i < count; i++)
        if (strcasecmp(sources[i]->path, path) == 0)
            return sources[i];
    return NULL;
}

static int check_amounts(json_t *amounts, struct error *err)
{
    if (!json_is_object(amounts) && !json_is_null(amounts))
        return error_set(err, "expected resources and their amounts, as in {nvidia.com/gpu: 4}");
    const char *resource;
    json_t *amount;
    json_object_foreach (amounts, resource, amount) {
        AUTO_FREE char *written = json_write(amount);
        const char *text = text_or(json_string_value(amount), written);
        int64_t milli;
        if (quantity_parse_milli(text, &milli, err) < 0)
            return error_wrap(err, "%.64s: \"%.32s\"", resource, text);
    }
    return 0;
}

static bool is_list_of_names(const json_t *list)
{
    for_each_json (name, list)
        if (!text_is_name(text_or(json_string_value(name), "")))
            return false;
    return json_array_size(list);
}

static int check_spec(json_t *spec, bool is_composite, struct error *err)
{
    if (!json_is_object(spec))
        return error_set(err, "it has no spec");
    if (is_composite && !is_list_of_names(json_at(spec, "namespaces")))
        return error_set(err, "spec.namespaces: expected a list of namespaces");
    const char *key;
    json_t *value;
    json_object_foreach (spec, key, value) {
        if (is_composite && streq(key, "namespaces"))
            continue;
        if (!streq(key, "min") && !streq(key, "max"))
            return error_set(err, "spec.%.64s: unknown field; expected min or max", key);
        if (check_amounts(value, err) < 0)
            return error_wrap(err, "spec.%s", key);
    }
    return 0;
}

static int check_quota(const json_t *quota, struct error *err)
{
    if (!source_of(quota))
        return error_set(err, "kerf reads no such kind in the apiVersion \"%.64s\"",
                         text_or(json_text_at(quota, "apiVersion"), ""));
    if (!text_is_name(text_or(json_text_at(quota, "metadata", "name"), "")))
        return error_set(err, "metadata.name is missing, or is no valid name");
    if (!text_is_name(text_or(json_text_at(quota, "metadata", "namespace"), "")))
        return error_set(err, "metadata.namespace is missing, or is no valid name");
    bool is_composite = text_starts(json_text_at(quota, "kind"), "Composite");
    return check_spec(json_at(quota, "spec"), is_composite, err);
}

/* Adds what the API server would. Where age decides, a quota that is read earlier is older. */
static void add_identity(json_t *metadata, size_t number)
{
    if (!json_at(metadata, "uid"))
        json_object_set_new(metadata, "uid", json_sprintf("quota-%zu", number));
    if (!json_text_at(metadata, "creationTimestamp"))
        json_object_set_new(metadata, "creationTimestamp",
                            json_sprintf("2100-01-01T%02zu:%02zu:%02zuZ", number / 3600,
                                         number / 60 % 60, number % 60));
}

static void add_notes(struct strings *notes, const json_t *quota, const struct strings *texts)
{
    for (size_t i = 0; i < texts->count; i++) {
        char *text = xprintf("%s %s/%s: %s", json_text_at(quota, "kind"),
                             json_text_at(quota, "metadata", "namespace"),
                             json_text_at(quota, "metadata", "name"), texts->items[i]);
        text_make_printable(text);
        *APPEND(notes->items, notes->count) = text;
    }
}

static void note_warnings(const struct quota_reader *reader, const json_t *quota)
{
    AUTO(warnings) warnings = {0};
    warnings_find(&warnings, json_text_at(quota, "kind"), quota, reader->settings);
    add_notes(reader->notes, quota, &warnings.faults);
    add_notes(reader->notes, quota, &warnings.hints);
}

static int read_object(struct quota_reader *reader, json_t *object, struct error *err)
{
    const char *kind = json_text_at(object, "kind");
    const char *name = text_or(json_text_at(object, "metadata", "name"), "");
    if (!kind)
        return error_set(err, "expected a manifest, with apiVersion and kind");
    if (!strcasestr(kind, "ElasticQuota")) {
        if (!reader->n_others++)
            reader->first_other = xprintf("%.64s %.64s", kind, name);
        return 0;
    }
    if (check_quota(object, err) < 0)
        return error_wrap(err, "%.64s \"%.64s\"", kind, name);
    if (json_array_size(reader->quotas) == MAX_QUOTAS)
        return error_set(err, "more than %d quotas", MAX_QUOTAS);
    add_identity(json_at(object, "metadata"), json_array_size(reader->quotas));
    note_warnings(reader, object);
    json_array_append(reader->quotas, object);
    reader->n_found++;
    return 0;
}

/* `kubectl get` writes a list. */
static int read_manifest(void *arg, json_t *document, struct error *err)
{
    const json_t *items = json_at(document, "items");
    if (!items)
        return read_object(arg, document, err);
    for_each_json (item, items)
        if (read_object(arg, item, err) < 0)
            return -1;
    return 0;
}

int quotas_read(struct workload *workload, FILE *file, const char *name,
                const struct settings *settings, struct strings *notes, struct error *err)
{
    if (!workload->quotas)
        workload->quotas = json_array();
    AUTO(quota_reader) reader = {workload->quotas, settings, .notes = notes};
    if (document_stream_each(file, name, read_manifest, &reader, err) < 0)
        return -1;
    if (!reader.n_found)
        return error_set(err, "%s: has no ElasticQuota or CompositeElasticQuota", name);
    workload_note(notes, reader.n_others, "objects beside the quotas, which are not simulated",
                  reader.first_other);
    return 0;
}

static bool names_namespace(const json_t *quota, const char *namespace)
{
    const json_t *listed = json_at(quota, "spec", "namespaces");
    for_each_json (name, listed)
        if (streq(json_string_value(name), namespace))
            return true;
    AUTO_FREE char *quoted = xprintf("\"%s\"", namespace);
    const char *koordinators = json_text_at(quota, "metadata", "annotations",
                                            "quota.scheduling.koordinator.sh/namespaces");
    return strstr(text_or(koordinators, ""), quoted) ||
           (!listed && streq(json_text_at(quota, "metadata", "namespace"), namespace));
}

static bool has_quota(const struct workload *workload, const char *team)
{
    for_each_json (quota, workload->quotas)
        if (names_namespace(quota, team))
            return true;
    return false;
}

static bool any_limits(const json_t *quotas, const char *resource)
{
    for_each_json (quota, quotas)
        if (json_at(quota, "spec", "min", resource) || json_at(quota, "spec", "max", resource))
            return true;
    return false;
}

void quotas_note_mismatches(const struct workload *workload, struct strings *notes)
{
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < workload->teams.count; i++)
        if (!has_quota(workload, workload->teams.items[i]) && !count++)
            first = workload->teams.items[i];
    workload_note(notes, count, "teams that no quota names, which only borrow", first);
    bool limits_memory = any_limits(workload->quotas, "nvidia.com/gpumem") ||
                         any_limits(workload->quotas, "nos.nebuly.com/gpu-memory");
    if (limits_memory && !workload->has_card_sizes)
        strings_add(notes, "the quotas count memory, and the nodes have no column gpu_memory_mib, "
                           "so each card counts as 16,000 MiB");
    if (any_limits(workload->quotas, "nvidia.com/gpucores"))
        strings_add(notes,
                    "the quotas count nvidia.com/gpucores, of which a table's pods book none");
}

void quotas_feed(struct ledger *ledger, const json_t *quotas, const struct settings *settings)
{
    for_each_json (quota, quotas)
        source_of(quota)->put(ledger, json_text_at(quota, "metadata", "namespace"),
                              json_text_at(quota, "metadata", "name"), quota, settings);
}
