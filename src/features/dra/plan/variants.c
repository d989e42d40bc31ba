#include "features/dra/plan/variants.h"

#include "features/dra/model/node_state.h"

enum { MOST_MIG_MODELS = 64, MOST_STEPS = 4096 };

#define ANY_MODEL UINT64_MAX

struct request_choice {
    struct wanted_devices wanted;
    uint64_t models; /* a bit for each of the MIG models on which it is the one to take */
};

struct request_choices {
    struct request_choice *items;
    size_t count;
};

struct variant_search {
    struct ledger *ledger;
    struct pod_claims *claims;
    struct request_choices *requests;
    size_t n_requests, variant;
    size_t *path; /* the choice for each request so far */
    int steps_left;
    bool met_device_limit;
};

static void variant_search_done(struct variant_search *search)
{
    for (size_t i = 0; i < search->n_requests; i++)
        free(search->requests[i].items);
    free(search->requests);
    free(search->path);
}

int32_t count_selected_cards(const struct claim_option *option, const struct node *node)
{
    const struct devices *cards = node_cards(node);
    int32_t count = 0;
    for (size_t i = 0; i < cards->count; i++)
        count += option_selects_card(option, node_facts(node), &cards->items[i]);
    return count;
}

static void add_counts_of_nodes(struct request_choices *choices, struct wanted_devices wanted,
                                const struct ledger *ledger)
{
    bool occurs[MAX_DEVICES + 1] = {0};
    for (const struct node *node = ledger->nodes; node; node = node->hh.next)
        occurs[count_selected_cards(wanted.option, node)] = true;
    for (wanted.count = 1; wanted.count <= MAX_DEVICES; wanted.count++)
        if (occurs[wanted.count])
            *APPEND(choices->items, choices->count) = (struct request_choice){wanted, ANY_MODEL};
}

static void add_mig_model(struct dra_state *state, const struct dra_model *model)
{
    for (size_t i = 0; i < state->n_mig_models; i++)
        if (state->mig_models[i]->fingerprint == model->fingerprint)
            return;
    if (model->n_profiles && state->n_mig_models < MOST_MIG_MODELS)
        *APPEND(state->mig_models, state->n_mig_models) = model;
}

static const struct dra_state *read_mig_models(const struct ledger *ledger)
{
    struct dra_state *state = dra_state_of(ledger);
    if (state->models_read_at == ledger->resource_changes)
        return state;
    state->models_read_at = ledger->resource_changes;
    state->n_mig_models = 0;
    for (const struct node *node = ledger->nodes; node; node = node->hh.next) {
        const struct dra_facts *facts = node_facts(node);
        for (size_t i = 0; facts && i < facts->n_models; i++)
            add_mig_model(state, &facts->models[i]);
    }
    return state;
}

/* Of two of one size, the one that a card has more of has no media engines to spend. */
static bool is_smaller(const struct dra_profile *a, const struct dra_profile *b)
{
    if (a->memory != b->memory)
        return a->memory < b->memory;
    if (a->multiprocessors != b->multiprocessors)
        return a->multiprocessors < b->multiprocessors;
    return a->most > b->most;
}

static const struct dra_profile *smallest_profile_of(const struct dra_model *model,
                                                     const struct claim_option *option)
{
    const struct dra_profile *best = NULL;
    for (const struct dra_profile *next = model->profiles;
         next && next < model->profiles + model->n_profiles; next++) {
        struct dra_device device = {.is_mig = true, .model = model, .profile = next};
        struct error ignored;
        if ((!best || is_smaller(next, best)) &&
            may_be_true(option_evaluate(option, device, &ignored)))
            best = next;
    }
    return best;
}

static void add_profiles(struct request_choices *choices, struct wanted_devices wanted,
                         const struct ledger *ledger)
{
    const struct dra_state *state = read_mig_models(ledger);
    size_t first = choices->count;
    wanted.is_mig = true;
    for (size_t m = 0; m < state->n_mig_models; m++) {
        const struct dra_profile *profile =
            smallest_profile_of(state->mig_models[m], wanted.option);
        if (!profile)
            continue;
        size_t at = first;
        while (at < choices->count && !streq(choices->items[at].wanted.profile, profile->name))
            at++;
        wanted.profile = profile->name;
        if (at == choices->count)
            APPEND(choices->items, choices->count)->wanted = wanted;
        choices->items[at].models |= UINT64_C(1) << m;
    }
}

static void add_option(struct variant_search *search, struct request_choices *choices,
                       struct wanted_devices wanted)
{
    const struct option_match *match = &wanted.option->match;
    bool counts_nodes = wanted.count == COUNT_ALL && !wanted.option->admin_access;
    search->claims->rules.has_variants |= counts_nodes || match->may_be_mig;
    if (match->may_be_card && counts_nodes)
        add_counts_of_nodes(choices, wanted, search->ledger);
    else if (match->may_be_card)
        *APPEND(choices->items, choices->count) = (struct request_choice){wanted, ANY_MODEL};
    if (match->may_be_mig && mig_device_kind())
        add_profiles(choices, wanted, search->ledger);
}

/* A request that another driver could serve is left to kube-scheduler, and booked when it shows. */
static bool is_kerfs_alone(const struct dra_state *state, const struct claim_request *request)
{
    for (size_t i = 0; i < request->n_options; i++)
        if (option_match(&state->classes, &request->options[i])->owner & OWNER_OTHER)
            return false;
    return true;
}

static const char *why_no_choice(const struct claim_option *option)
{
    if (option->match.why_none)
        return option->match.why_none;
    if (option->match.may_be_mig)
        return "no node whose cards are cut into MIG slices has a profile that it selects";
    return "no node has a card that it selects";
}

static int add_request(struct variant_search *search, const struct claim_use *use, size_t index,
                       struct error *err)
{
    const struct claim_spec *spec = use->claim->spec;
    const struct claim_request *request = &spec->requests[index];
    const struct claim_option *first = request->options;
    if (!first || !is_kerfs_alone(search->claims->state, request))
        return 0;
    struct request_choices *choices = APPEND(search->requests, search->n_requests);
    for (const struct claim_option *option = first; option < first + request->n_options; option++) {
        if (option->match.fault)
            return error_set(err, "request %.130s: %s", option->name, option->match.fault);
        add_option(search, choices,
                   (struct wanted_devices){.use = use,
                                           .spec = spec,
                                           .option = option,
                                           .position = use_position(search->claims, use) + index,
                                           .count = option->count});
    }
    if (!choices->count)
        return error_set(err, "request %.130s: %s", first->name, why_no_choice(first));
    return 0;
}

static int add_claim(struct variant_search *search, const struct claim_use *use, struct error *err)
{
    const struct claim_spec *spec = use->claim->spec;
    if (spec->fault)
        return error_set(err, "%s", spec->fault);
    for (size_t i = 0; i < spec->n_requests; i++)
        if (add_request(search, use, i, err) < 0)
            return -1;
    return 0;
}

static void take_path(struct variant_search *search)
{
    struct pod_claims *claims = search->claims;
    claims->n_wanted = 0;
    for (size_t i = 0; i < search->n_requests; i++)
        *APPEND(claims->wanted, claims->n_wanted) =
            search->requests[i].items[search->path[i]].wanted;
}

/* Whether the choices up to this one give its claim more devices than an allocation can list. */
static bool has_too_many(const struct variant_search *search, size_t depth)
{
    const struct claim_use *use = search->requests[depth].items->wanted.use;
    int32_t count = 0;
    for (size_t i = 0; i <= depth; i++)
        if (search->requests[i].items->wanted.use == use)
            count += search->requests[i].items[search->path[i]].wanted.count;
    return count > MAX_CLAIM_DEVICES;
}

/* `kind` is that of the choices so far, or NULL. */
static void walk(struct variant_search *search, size_t depth, const struct device_kind *kind,
                 uint64_t models)
{
    struct pod_claims *claims = search->claims;
    if (depth == search->n_requests) {
        if (!claims->n_variants || claims->n_variants == search->variant)
            take_path(search);
        claims->n_variants++;
        return;
    }
    const struct request_choices *choices = &search->requests[depth];
    for (size_t i = 0;
         i < choices->count && claims->n_variants < MAX_VARIANTS && search->steps_left-- > 0; i++) {
        const struct request_choice *choice = &choices->items[i];
        const struct device_kind *own = choice->wanted.is_mig ? mig_device_kind() : share_kind();
        search->path[depth] = i;
        if (has_too_many(search, depth))
            search->met_device_limit = true;
        else if ((!kind || kind == own) && (models & choice->models))
            walk(search, depth + 1, own, models & choice->models);
    }
}

int variants_choose(struct ledger *ledger, struct pod_claims *claims, size_t variant,
                    struct error *err)
{
    AUTO(variant_search) search = {ledger, claims, .variant = variant, .steps_left = MOST_STEPS};
    for_each_use (use, claims)
        if (use->role == ROLE_CARRIES && add_claim(&search, use, err) < 0)
            return error_wrap(err, "its ResourceClaim %s", claim_name(use->claim));
    search.path = xcalloc(search.n_requests, sizeof *search.path);
    walk(&search, 0, claims->own_kind, ANY_MODEL);
    if (!claims->n_variants && search.met_device_limit)
        return error_set(err, "a ResourceClaim can have at most %d devices", MAX_CLAIM_DEVICES);
    if (!claims->n_variants)
        return error_set(err, "no one node could serve all its claims: a pod can have shares of "
                              "cards or slices of one model, but only one of these");
    claims->rules.has_variants |= claims->n_variants > 1;
    return 0;
}
