#include "features/dra/model/spec.h"

#include "base/hash.h"
#include "core/request.h"
#include "features/dra/model/opaque.h"

static void note_fault(struct claim_spec *spec, const char *place, const char *text)
{
    if (!spec->fault)
        spec->fault = xprintf("%s%s", place, text);
}

/* A later Kubernetes may add a field whose meaning must not be ignored. */
static void check_keys(struct claim_spec *spec, const char *place, const json_t *object,
                       const char *known)
{
    AUTO(strings) names = {0};
    strings_split(&names, known);
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        if (strings_has(&names, key))
            continue;
        AUTO_FREE char *text = xprintf("kerf does not know the field %.64s", key);
        note_fault(spec, place, text);
    }
}

/* Takes `name`. */
static void read_option(struct claim_spec *spec, struct claim_request *request, char *name,
                        const json_t *object)
{
    AUTO_FREE char *place = xprintf("request %.130s: ", name);
    struct claim_option *option = APPEND(request->options, request->n_options);
    option->name = name;
    option->class_name = text_or(json_text_at(object, "deviceClassName"), "");
    option->capacity = capacity_of_request(spec->devices, name);
    option->tolerations = json_at(object, "tolerations");
    option->admin_access = json_is_true(json_at(object, "adminAccess"));
    option->count = (int32_t)min64(max64(json_int_at(object, "count"), 1), MAX_DEVICES + 1);
    device_selectors_read(&option->selectors, json_at(object, "selectors"));
    check_keys(spec, place, object,
               "name, deviceClassName, selectors, allocationMode, count, adminAccess, "
               "tolerations, capacity");
    const char *mode = text_or(json_text_at(object, "allocationMode"), "ExactCount");
    if (streq(mode, "All"))
        option->count = COUNT_ALL;
    else if (!streq(mode, "ExactCount"))
        note_fault(spec, place, "kerf does not know its allocationMode");
}

static void read_request(struct claim_spec *spec, const json_t *object)
{
    const char *name = text_or(json_text_at(object, "name"), "");
    struct claim_request *request = APPEND(spec->requests, spec->n_requests);
    if (json_at(object, "exactly"))
        read_option(spec, request, xstrdup(name), json_at(object, "exactly"));
    for_each_json (other, json_at(object, "firstAvailable"))
        read_option(spec, request, xprintf("%s/%s", name, text_or(json_text_at(other, "name"), "")),
                    other);
    if (!request->n_options)
        note_fault(spec, "", "a request has neither exactly nor firstAvailable");
}

static void read_constraint(struct claim_spec *spec, const json_t *object)
{
    const char *distinct = json_text_at(object, "distinctAttribute");
    const char *attribute = text_or(distinct, json_text_at(object, "matchAttribute"));
    const char *slash = strchr(text_or(attribute, ""), '/');
    if (!attribute || !slash) {
        note_fault(spec, "", "a constraint has neither matchAttribute nor distinctAttribute");
        return;
    }
    *APPEND(spec->constraints, spec->n_constraints) = (struct claim_constraint){
        json_at(object, "requests"), xstrndup(attribute, (size_t)(slash - attribute)),
        xstrdup(slash + 1), distinct != NULL};
}

static void read_spec(struct claim_spec *spec)
{
    struct error err;
    for_each_json (request, json_at(spec->devices, "requests"))
        if (spec->n_requests < MAX_CLAIM_REQUESTS)
            read_request(spec, request);
    for_each_json (constraint, json_at(spec->devices, "constraints"))
        read_constraint(spec, constraint);
    if (json_array_size(json_at(spec->devices, "requests")) > MAX_CLAIM_REQUESTS)
        note_fault(spec, "", "it has too many requests");
    if (opaque_check(json_at(spec->devices, "config"), NULL, &err) < 0)
        note_fault(spec, "", err.text);
    check_keys(spec, "", spec->devices, "requests, constraints, config");
}

struct claim_spec *claim_spec_take(struct claim_spec **table, const json_t *devices)
{
    AUTO_JSON *object = json_is_object(devices) ? json_incref((json_t *)devices) : json_object();
    AUTO_FREE char *text = json_write(object);
    uint64_t fingerprint = hash_text(0, text);
    struct claim_spec *spec;
    HASH_FIND(hh, *table, &fingerprint, sizeof fingerprint, spec);
    if (!spec || !json_equal(spec->devices, object)) {
        spec = NEW(claim_spec);
        spec->devices = json_deep_copy(object);
        spec->fingerprint = fingerprint;
        read_spec(spec);
        HASH_ADD(hh, *table, fingerprint, sizeof fingerprint, spec);
    }
    spec->n_references++;
    return spec;
}

static void free_request(struct claim_request *request)
{
    for (size_t i = 0; i < request->n_options; i++) {
        struct claim_option *option = &request->options[i];
        free(option->name);
        free(option->match.fault);
        free(option->match.why_none);
        device_selectors_done(&option->selectors);
    }
    free(request->options);
}

void claim_spec_release(struct claim_spec **table, struct claim_spec *spec)
{
    if (!spec || --spec->n_references)
        return;
    HASH_DEL(*table, spec);
    for (size_t i = 0; i < spec->n_requests; i++)
        free_request(&spec->requests[i]);
    for (size_t i = 0; i < spec->n_constraints; i++) {
        free(spec->constraints[i].domain);
        free(spec->constraints[i].name);
    }
    free(spec->requests);
    free(spec->constraints);
    free(spec->fault);
    json_decref(spec->devices);
    free(spec);
}

bool constraint_covers(const struct claim_constraint *constraint, const struct claim_option *option)
{
    return names_cover(constraint->requests, option->name);
}
