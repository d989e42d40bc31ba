#include "features/budget/model/teams.h"

#include <assert.h>
#include <utlist.h>

#include "features/budget/model/settings.h"

struct team_namespace {
    const char *name; /* the team's own string */
    struct team *team;
    UT_hash_handle hh;
};

static const struct state_type team_pod_type = {.size = sizeof(struct team_pod)};

static void drop_team(struct team **table, struct team *team)
{
    assert(*table);
    HASH_DEL(*table, team);
    elastic_quota_done(&team->quota);
    strings_done(&team->held);
    strings_done(&team->conflicts);
    free(team->name);
    free(team->key);
    free(team);
}

static struct team *add_team(struct team **table, const char *key)
{
    struct team *team = NEW(team);
    team->key = xstrdup(key);
    HASH_ADD_KEYPTR(hh, *table, team->key, strlen(key), team);
    return team;
}

static void forget_pods(struct team *team)
{
    for (struct team_pod *pod = team->pods; pod; pod = pod->next)
        pod->team = NULL;
    team->pods = NULL;
    team->n_loans = 0;
    team->booked = team->firm = team->staying = (struct charge){0};
    team->is_classified = false;
    team->changes++;
}

/* Drops all that follows from the quotas. */
static void forget_sums(struct budgets *budgets)
{
    struct team_namespace *namespace = budgets->namespaces, *next_namespace;
    HASH_CLEAR(hh, budgets->namespaces);
    for (; namespace; namespace = next_namespace) {
        next_namespace = namespace->hh.next;
        free(namespace);
    }
    struct team *team, *next;
    HASH_ITER (hh, budgets->unlisted, team, next) {
        forget_pods(team);
        drop_team(&budgets->unlisted, team);
    }
    HASH_ITER (hh, budgets->teams, team, next) {
        forget_pods(team);
        strings_done(&team->held);
        strings_done(&team->conflicts);
        team->min = team->max = (struct charge){0};
        team->min_units = team->max_units = 0;
    }
    strings_done(&budgets->tariff.partitions);
    budgets->min_units = 0;
    budgets->min_sum = (struct charge){0};
    budgets->is_stale = true;
}

static void budgets_done(void *state)
{
    struct budgets *budgets = state;
    forget_sums(budgets);
    struct team *team, *next;
    HASH_ITER (hh, budgets->teams, team, next)
        drop_team(&budgets->teams, team);
    tariff_done(&budgets->tariff);
}

static const struct state_type budgets_type = {.size = sizeof(struct budgets),
                                               .done = budgets_done};

struct team *budgets_team(const struct budgets *budgets, const char *namespace)
{
    struct team_namespace *found;
    HASH_FIND_STR(budgets->namespaces, namespace, found);
    if (!found)
        return NULL;
    return found->team;
}

struct team_pod *team_pod_of(const struct pod_info *info)
{
    struct team_pod *pod = states_find(&info->states, &team_pod_type);
    if (!pod || !pod->team)
        return NULL;
    return pod;
}

static void count_idle(struct budgets *budgets, const struct team *team, int sign)
{
    for_each_unit (unit, team->min_units)
        budgets->idle.of[unit] += sign * max64(team->min.of[unit] - team->firm.of[unit], 0);
}

static void set_counted(struct budgets *budgets, struct team_pod *pod, bool is_counted)
{
    if (pod->is_counted == is_counted)
        return;
    struct team *team = pod->team;
    int sign = is_counted ? 1 : -1;
    pod->is_counted = is_counted;
    count_idle(budgets, team, -1);
    for_each_unit (unit, pod->units) {
        int64_t amount = sign * pod->charge.of[unit];
        team->booked.of[unit] += amount;
        team->firm.of[unit] += amount * !pod->is_loan;
        team->staying.of[unit] += amount * pod->is_staying;
    }
    count_idle(budgets, team, 1);
    team->n_loans += (int64_t)sign * pod->is_loan;
}

static struct team_pod *join_team(struct budgets *budgets, struct pod_info *info)
{
    const char *namespace = info->pod->namespace;
    struct team *team = budgets_team(budgets, namespace);
    if (!team)
        HASH_FIND_STR(budgets->unlisted, namespace, team);
    if (!team) {
        team = add_team(&budgets->unlisted, namespace);
        team->name = xstrdup(namespace);
    }
    struct team_pod *pod = states_need(&info->states, &team_pod_type);
    *pod = (struct team_pod){.team = team, .info = info};
    DL_APPEND(team->pods, pod);
    team->is_sorted = false;
    budgets->least_priority = (int32_t)min64(budgets->least_priority, info->pod->priority);
    return pod;
}

static void note_change(struct ledger *ledger, struct budgets *budgets, struct team *team)
{
    team->is_classified = false;
    team->changes++;
    budgets->changes++;
    if (ledger->has_unschedulable)
        ledger_note_gain(ledger, &budgets->changed_at);
}

static void note_relief(struct ledger *ledger, struct team *team)
{
    if (!team->met_ceiling || ledger->n_snapshots)
        return;
    team->met_ceiling = false;
    ledger_note_gain(ledger, &team->relieved_at);
}

static void leave_team(struct ledger *ledger, struct budgets *budgets, struct team_pod *pod)
{
    struct team *team = pod->team;
    set_counted(budgets, pod, false);
    DL_DELETE(team->pods, pod);
    pod->team = NULL;
    note_change(ledger, budgets, team);
    note_relief(ledger, team);
    if (!team->pods && !team->quota.spelling)
        drop_team(&budgets->unlisted, team);
}

static bool is_staying(const struct pod_info *info)
{
    return info->pod->node && !info->pod->allocated.revocable && !pod_goes_anyway(info);
}

static void recharge(struct ledger *ledger, struct budgets *budgets, struct team_pod *pod,
                     const struct allocation *allocation)
{
    struct charge charge = charge_of_allocation(&budgets->tariff, allocation);
    bool is_loan = allocation_devices(allocation)->revocable;
    bool has_other_charge = memcmp(&charge, &pod->charge, sizeof charge) != 0;
    if (!has_other_charge && is_loan == pod->is_loan && is_staying(pod->info) == pod->is_staying)
        return;
    if (has_other_charge && pod->units)
        note_relief(ledger, pod->team);
    set_counted(budgets, pod, false);
    pod->charge = charge;
    pod->units = charge_units(&charge);
    pod->is_loan = is_loan;
    pod->is_staying = is_staying(pod->info);
    note_change(ledger, budgets, pod->team);
}

static void update_pod(struct ledger *ledger, struct budgets *budgets, struct pod_info *info)
{
    struct team_pod *pod = team_pod_of(info);
    bool has_lost_claims = info->pod->rules && !pod_is_charged(info->pod);
    if (!info->allocations || has_lost_claims) {
        if (pod)
            leave_team(ledger, budgets, pod);
        return;
    }
    /* A search for victims takes bound pods out and puts them back very often. */
    bool is_as_charged =
        pod && ledger->n_snapshots && info->pod->node && pod->is_staying == is_staying(info);
    if (!pod && (info->pod->is_placeholder || !pod_is_charged(info->pod)))
        return;
    if (!pod)
        pod = join_team(budgets, info);
    const struct allocation *counted = pod_counted_allocation(info);
    if (!is_as_charged)
        recharge(ledger, budgets, pod, counted ? counted : info->allocations);
    set_counted(budgets, pod, counted);
}

static void allocation_changed(struct ledger *ledger, struct pod_info *info,
                               UNUSED struct device_amounts shares_before)
{
    struct budgets *budgets = states_find(&ledger->states, &budgets_type);
    if (budgets && !budgets->is_stale)
        update_pod(ledger, budgets, info);
}

/* The labels and the group of a new version can change what is to be written and who may go. */
static void pod_put(struct ledger *ledger, struct pod_info *info)
{
    struct team_pod *pod = team_pod_of(info);
    if (!pod)
        return;
    pod->team->changes++;
    if (info->group)
        note_change(ledger, budgets_of(ledger), pod->team);
}

static void hold_namespaces(struct budgets *budgets, struct team *team)
{
    for (size_t i = 0; i < team->quota.namespaces.count; i++) {
        const char *name = team->quota.namespaces.items[i];
        const struct team *older = budgets_team(budgets, name);
        if (older) {
            warning_add(&team->conflicts, "the namespace %s has the older %s %s, which holds", name,
                        older->quota.spelling->kind, older->name);
            continue;
        }
        strings_add(&team->held, name);
        struct team_namespace *namespace = NEW(team_namespace);
        *namespace = (struct team_namespace){team->held.items[team->held.count - 1], .team = team};
        HASH_ADD_KEYPTR(hh, budgets->namespaces, namespace->name, strlen(name), namespace);
    }
}

/* Returns MAX_UNITS if none is left. */
static enum unit need_partition_unit(struct tariff *tariff, const char *resource)
{
    size_t at = 0;
    while (at < tariff->partitions.count && !streq(tariff->partitions.items[at], resource))
        at++;
    if (at == tariff->partitions.count && FIRST_PARTITION_UNIT + at < MAX_UNITS)
        strings_add(&tariff->partitions, resource);
    return (enum unit)(FIRST_PARTITION_UNIT + at);
}

static void set_limits(struct budgets *budgets, struct team *team)
{
    for (size_t i = 0; i < team->quota.n_amounts; i++) {
        struct quota_amount *amount = &team->quota.amounts[i];
        if (amount->unit >= FIRST_PARTITION_UNIT)
            amount->unit = need_partition_unit(&budgets->tariff, amount->resource);
        if (amount->unit == MAX_UNITS) {
            warning_add(&team->conflicts,
                        "%s is left out: the quotas name more than %d sorts of slice",
                        amount->resource, MAX_UNITS - FIRST_PARTITION_UNIT);
            continue;
        }
        team->min_units |= (uint32_t)(amount->min != NOT_NAMED) << amount->unit;
        team->max_units |= (uint32_t)(amount->max != NOT_NAMED) << amount->unit;
        team->min.of[amount->unit] = max64(amount->min, 0);
        team->max.of[amount->unit] = amount->max;
    }
    budgets->min_units |= team->min_units;
    charge_add(&budgets->min_sum, &team->min, 1);
}

/* Quotas of two kinds can have one name, and their metrics must differ. */
static void name_team(struct team *team, json_t *taken)
{
    const struct elastic_quota *quota = &team->quota;
    free(team->name);
    team->name = xprintf("%s/%s", quota->namespace, quota->name);
    if (team->held.count && json_at(taken, team->name))
        set_string(&team->name, team->key);
    if (team->held.count)
        json_object_set_new(taken, team->name, json_true());
}

static int oldest_first(const struct team *a, const struct team *b)
{
    if (a->quota.since != b->quota.since)
        return compare64(a->quota.since, b->quota.since);
    return strcmp(a->key, b->key);
}

static void count_anew(struct ledger *ledger, struct budgets *budgets)
{
    AUTO_JSON *names = json_object();
    HASH_SORT(budgets->teams, oldest_first);
    for (struct team *team = budgets->teams; team; team = team->hh.next) {
        hold_namespaces(budgets, team);
        name_team(team, names);
        if (team->held.count)
            set_limits(budgets, team);
    }
    budgets->idle = budgets->min_sum;
    budgets->least_priority = INT32_MAX;
    budgets->is_stale = false;
    for (struct pod_info *info = ledger->pod_infos; info; info = info->hh.next)
        update_pod(ledger, budgets, info);
}

struct budgets *budgets_of(const struct ledger *ledger)
{
    struct budgets *budgets = states_find(&ledger->states, &budgets_type);
    if (!budgets || !budgets->teams)
        return NULL;
    if (budgets->is_stale) /* the sums are a cache, so a reader may fill them */
        count_anew((struct ledger *)ledger, budgets);
    return budgets;
}

uint64_t budgets_edited_at(const struct ledger *ledger)
{
    const struct budgets *budgets = states_find(&ledger->states, &budgets_type);
    if (!budgets)
        return 0;
    return budgets->edited_at;
}

static void put_quota(struct ledger *ledger, const struct quota_spelling *spelling,
                      const char *namespace, const char *name, const json_t *object,
                      const struct settings *settings)
{
    struct budgets *budgets = states_need(&ledger->states, &budgets_type);
    AUTO_FREE char *key = xprintf("%s/%s (%s)", namespace, name, spelling->full_kind);
    AUTO(elastic_quota) quota = {0};
    struct team *team;
    HASH_FIND_STR(budgets->teams, key, team);
    if (object)
        elastic_quota_read(&quota, spelling, namespace, name, object, settings);
    budgets->is_stale |= !budgets->teams;
    if (team ? object && quota.fingerprint == team->quota.fingerprint : !object)
        return;
    forget_sums(budgets);
    budgets->take_back_ms = 1000 * budget_settings(settings)->take_back_seconds;
    budgets->changes++;
    ledger_note_gain(ledger, &budgets->edited_at);
    if (!object) {
        drop_team(&budgets->teams, team);
        return;
    }
    if (!team)
        team = add_team(&budgets->teams, key);
    elastic_quota_done(&team->quota);
    team->quota = quota;
    quota = (struct elastic_quota){0};
}

json_t *budgets_count_waiting(const struct budgets *budgets, const struct ledger *ledger)
{
    json_t *counts = json_object();
    for (const struct pod_info *info = ledger->unbound; info; info = info->next) {
        const struct team *team = budgets_team(budgets, info->pod->namespace);
        bool has_place = info->allocations && !info->victims.count;
        if (team && !has_place && !info->pod->leaving && pod_is_charged(info->pod))
            json_object_set_new(counts, team->name,
                                json_integer(json_int_at(counts, team->name) + 1));
    }
    return counts;
}

#define PUT_FUNCTION(spelling, ...)                                                            \
    static void put_##spelling(struct ledger *ledger, const char *namespace, const char *name, \
                               const json_t *object, const struct settings *settings)          \
    {                                                                                          \
        put_quota(ledger, &quota_spellings[SPELLING_##spelling], namespace, name, object,      \
                  settings);                                                                   \
    }
QUOTA_SPELLINGS(PUT_FUNCTION)

#define SOURCE(spelling, version, kind, plural, ...) \
    {"/apis/" version "/" plural, elastic_quota_mask, .put = put_##spelling},

static const char *team_name(const struct ledger *ledger, const char *namespace)
{
    const struct budgets *budgets = budgets_of(ledger);
    const struct team *team = budgets ? budgets_team(budgets, namespace) : NULL;
    return team ? team->name : NULL;
}

const struct ledger_hooks budget_ledger_hooks = {
    .sources = (const struct ledger_source[]){QUOTA_SPELLINGS(SOURCE){0}},
    .pod_put = pod_put,
    .team_of = team_name,
    .allocation_changed = allocation_changed,
};
