/* Takes DRA's objects into the ledger. */
#include "features/dra/model/claims_internal.h"
#include "features/dra/model/names.h"

static void forget_object(struct claim *claim)
{
    claim_booking_done(&claim->booking);
    strings_done(&claim->reserved_for);
    free(MOVE(claim->fault));
    free(MOVE(claim->uid));
    claim->is_allocated = claim->has_other_devices = claim->is_deleted = false;
    claim->has_finalizer = claim->has_finalizers = false;
}

static void drop_claim(struct dra_state *state, struct claim *claim)
{
    HASH_DEL(state->claims, claim);
    forget_object(claim);
    claim_booking_done(&claim->last_booking);
    claim_spec_release(&state->specs, claim->spec);
    free(claim->users);
    free(claim->key);
    free(claim);
}

static void drop_template(struct dra_state *state, struct claim_template *template)
{
    HASH_DEL(state->templates, template);
    claim_spec_release(&state->specs, template->spec);
    free(template->key);
    free(template);
}

static void dra_state_done(void *arg)
{
    struct dra_state *state = arg;
    struct claim *claim, *next_claim;
    HASH_ITER (hh, state->claims, claim, next_claim)
        drop_claim(state, claim);
    struct claim_template *template, *next_template;
    HASH_ITER (hh, state->templates, template, next_template)
        drop_template(state, template);
    device_classes_done(&state->classes);
    taint_rules_done(&state->taints);
    free(state->mig_models);
}

struct dra_state *dra_state_of(const struct ledger *ledger)
{
    static const struct state_type type = {.size = sizeof(struct dra_state),
                                           .done = dra_state_done};
    return states_need((struct states *)&ledger->states, &type);
}

struct claim *claims_find(const struct ledger *ledger, const char *key)
{
    const struct dra_state *state = dra_state_of(ledger);
    struct claim *claim;
    HASH_FIND_STR(state->claims, key, claim);
    return claim;
}

struct claim *claims_need(struct ledger *ledger, const char *key)
{
    struct dra_state *state = dra_state_of(ledger);
    struct claim *claim = claims_find(ledger, key);
    if (!claim) {
        claim = NEW(claim);
        claim->key = xstrdup(key);
        HASH_ADD_KEYPTR(hh, state->claims, claim->key, strlen(key), claim);
    }
    return claim;
}

void claims_drop_if_unused(struct ledger *ledger, struct claim *claim)
{
    if (!claim->uid && !claim->n_users && !claim->is_kept && !claim->is_busy)
        drop_claim(dra_state_of(ledger), claim);
}

unsigned claim_owners(const struct dra_state *state, const struct claim *claim)
{
    if (!claim || !claim->uid)
        return OWNER_UNKNOWN;
    if (!claim->is_allocated)
        return claim_spec_owners(&state->classes, claim->spec);
    if (!claim->booking.node)
        return OWNER_OTHER;
    bool is_open_to_others =
        claim->spec && claim_spec_owners(&state->classes, claim->spec) != OWNER_KERF;
    return claim->has_other_devices || is_open_to_others ? OWNER_KERF | OWNER_OTHER : OWNER_KERF;
}

const char *const claim_state_names[N_CLAIM_STATES] = {"pending", "allocated", "in-use"};

enum claim_state claim_state_of(const struct claim *claim)
{
    if (claim_is_in_use(claim))
        return CLAIM_IN_USE;
    return claim->is_allocated ? CLAIM_ALLOCATED : CLAIM_PENDING;
}

static void read_claim(struct dra_state *state, struct claim *claim, const json_t *object)
{
    const json_t *metadata = json_at(object, "metadata"), *status = json_at(object, "status");
    struct error err;
    claim->uid = xstrdup(json_text_at(metadata, "uid"));
    claim->is_deleted = json_at(metadata, "deletionTimestamp");
    for_each_json (finalizer, json_at(metadata, "finalizers")) {
        claim->has_finalizers = true;
        claim->has_finalizer |= streq(json_string_value(finalizer), CLAIM_FINALIZER);
    }
    if (claim_booking_read(&claim->booking, object, &err) < 0)
        claim->fault = xstrdup(err.text);
    claim->is_allocated = json_is_object(json_at(status, "allocation"));
    claim->has_other_devices =
        json_array_size(json_at(status, "allocation", "devices", "results")) > claim->booking.count;
    for_each_json (consumer, json_at(status, "reservedFor"))
        if (claim->booking.node)
            strings_add(&claim->reserved_for, text_or(json_text_at(consumer, "uid"), ""));
    if (!claim->is_allocated || (claim->booking.node && !claim->booking.is_by_kerf))
        claim->spec = claim_spec_take(&state->specs, json_at(object, "spec", "devices"));
}

static int64_t version_of(const json_t *object)
{
    int64_t version = 0;
    text_to_int(text_or(json_text_at(object, "metadata", "resourceVersion"), ""), 1, INT64_MAX,
                &version);
    return version;
}

static bool is_same_object(const struct claim *claim, const json_t *object)
{
    return claim->uid && streq(claim->uid, json_text_at(object, "metadata", "uid"));
}

static void note_release(struct claim *claim, const json_t *object)
{
    bool stays_free = is_same_object(claim, object) && !json_at(object, "status", "allocation");
    bool was_used = claim->holder && !claim->holder->pod->is_claim;
    if (stays_free && !was_used)
        return;
    claim_booking_done(&claim->last_booking);
    claim->released_at = 0;
    if (!stays_free)
        return;
    claim->last_booking = claim->booking;
    claim->booking = (struct claim_booking){0};
}

void claim_forget_last(struct ledger *ledger, struct claim *claim)
{
    claim_booking_done(&claim->last_booking);
    claim_settle(ledger, claim, true);
}

/* `object` is NULL if it is gone. Its users point into the old spec until they are resolved. */
static void replace_object(struct ledger *ledger, struct claim *claim, const json_t *object)
{
    struct dra_state *state = dra_state_of(ledger);
    struct claim_spec *old = MOVE(claim->spec);
    note_release(claim, object);
    forget_object(claim);
    claim->version = version_of(object);
    if (text_is_name(text_or(json_text_at(object, "metadata", "uid"), "")))
        read_claim(state, claim, object);
    claim->is_kept = true;
    claim_settle(ledger, claim, true);
    claim->is_kept = false;
    claim_spec_release(&state->specs, old);
    claims_drop_if_unused(ledger, claim);
}

void claims_put_reply(struct ledger *ledger, const char *key, const json_t *object)
{
    struct claim *claim = claims_find(ledger, key);
    if (!claim || !is_same_object(claim, object) || version_of(object) <= claim->version)
        return;
    claim->is_ahead = true;
    replace_object(ledger, claim, object);
}

static void put_claim(struct ledger *ledger, const char *namespace, const char *name,
                      const json_t *object, UNUSED const struct settings *settings)
{
    AUTO_FREE char *key = xprintf("%s/%s", namespace, name);
    struct claim *claim = claims_need(ledger, key);
    int64_t version = version_of(object);
    if (is_same_object(claim, object) && version) {
        claim->is_ahead &= version < claim->version;
        if (claim->is_ahead || version == claim->version)
            return;
    }
    claim->is_ahead = false;
    replace_object(ledger, claim, object);
}

static struct claim_template *find_template(const struct dra_state *state, const char *key)
{
    struct claim_template *template;
    HASH_FIND_STR(state->templates, key, template);
    return template;
}

const struct claim_spec *templates_find(const struct ledger *ledger, const char *key)
{
    const struct claim_template *template = find_template(dra_state_of(ledger), key);
    if (!template)
        return NULL;
    return template->spec;
}

static void put_template(struct ledger *ledger, const char *namespace, const char *name,
                         const json_t *object, UNUSED const struct settings *settings)
{
    struct dra_state *state = dra_state_of(ledger);
    AUTO_FREE char *key = xprintf("%s/%s", namespace, name);
    struct claim_template *template = find_template(state, key);
    if (template)
        drop_template(state, template);
    if (!object)
        return;
    template = NEW(claim_template);
    template->key = MOVE(key);
    template->spec = claim_spec_take(&state->specs, json_at(object, "spec", "spec", "devices"));
    HASH_ADD_KEYPTR(hh, state->templates, template->key, strlen(template->key), template);
}

static void wake_all_users(struct ledger *ledger)
{
    for (struct pod_info *info = ledger->unbound; info; info = info->next)
        if (pod_claims_of(info->pod))
            claims_wake_user(ledger, info);
}

static void put_class(struct ledger *ledger, UNUSED const char *namespace, const char *name,
                      const json_t *object, UNUSED const struct settings *settings)
{
    device_classes_put(&dra_state_of(ledger)->classes, name, object);
    for (struct claim *claim = dra_state_of(ledger)->claims; claim; claim = claim->hh.next)
        if (claim->booking.node &&
            claim->spec) /* whether it may be replaced depends on its classes */
            claim_settle(ledger, claim, false);
    wake_all_users(ledger);
}

/* A cluster that serves the rules in two versions shows each twice, which does no harm. */
#define PUT_TAINT_RULE(version)                                                               \
    static void put_taint_rule_##version(struct ledger *ledger, UNUSED const char *namespace, \
                                         const char *name, const json_t *object,              \
                                         UNUSED const struct settings *settings)              \
    {                                                                                         \
        AUTO_FREE char *key = xprintf(#version "/%s", name);                                  \
        taint_rules_put(&dra_state_of(ledger)->taints, key, object);                          \
        wake_all_users(ledger);                                                               \
    }
PUT_TAINT_RULE(v1alpha3)
PUT_TAINT_RULE(v1beta2)
PUT_TAINT_RULE(v1)

static const struct field_mask spec_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("namespace"), KEEP("resourceVersion")),
    KEEP("spec"),
    {0},
};

#define TAINT_RULES(version)                                          \
    "/apis/resource.k8s.io/" #version "/devicetaintrules", spec_mask, \
        .put = put_taint_rule_##version

const struct ledger_source dra_sources[] = {
    {DRA_API "/deviceclasses", spec_mask, .put = put_class},
    {DRA_API "/resourceclaims", claim_mask, put_claim, .has_bookings = true},
    {DRA_API "/resourceclaimtemplates", spec_mask, .put = put_template},
    {TAINT_RULES(v1alpha3)},
    {TAINT_RULES(v1beta2)},
    {TAINT_RULES(v1)},
    {0},
};
