/* The table of teams: a row for each team and each resource that its quota names. */
#include "features/budget/inspect/inspect.h"
#include "features/budget/model/teams.h"

/* The MiB that the agents measure for the team's shares. NULL if they measure none. */
static json_t *memory_in_use(const struct team *team, const json_t *agent_metrics)
{
    int64_t sum = 0;
    bool is_measured = false;
    for (const struct team_pod *pod = team->pods; pod; pod = pod->next) {
        AUTO_JSON *shares = pod_allocations_report(pod->info->pod, NULL, agent_metrics);
        for_each_json (share, shares) {
            is_measured |= json_at(share, "usedMiB") != NULL;
            sum += json_int_at(share, "usedMiB");
        }
    }
    if (!is_measured)
        return NULL;
    return json_integer(sum);
}

static json_t *number_of(const struct quota_amount *amount, int64_t in_unit)
{
    if (in_unit == NOT_NAMED)
        return NULL;
    if (in_unit % amount->scale == 0)
        return json_integer(in_unit / amount->scale);
    return json_real(quota_amount_value(amount, in_unit));
}

static json_t *amount_row(const struct team *team, const struct quota_amount *amount)
{
    enum unit unit = amount->unit;
    return json_pack("{ss so so* so so}", "resource", amount->resource, "guaranteed",
                     number_of(amount, team->min.of[unit]), "ceiling",
                     number_of(amount, amount->max), "booked",
                     number_of(amount, team->booked.of[unit]), "borrowed",
                     number_of(amount, team_borrowed(team, unit)));
}

static void add_rows(json_t *rows, const struct team *team, const json_t *waiting,
                     const json_t *agent_metrics)
{
    /* A team whose quota names no GPU resource is still shown, with all that it has as borrowed. */
    static char nos_memory[] = NOS_GPU_MEMORY;
    static const struct quota_amount usual = {nos_memory, UNIT_NOMINAL, 1024, NOT_NAMED, NOT_NAMED};
    json_t *namespaces = json_array();
    for (size_t i = 0; i < team->held.count; i++)
        json_array_append_new(namespaces, json_string(team->held.items[i]));
    AUTO_JSON *common = json_pack("{ss so so* sI}", "team", team->name, "namespaces", namespaces,
                                  "usedMiB", memory_in_use(team, agent_metrics), "waiting",
                                  (json_int_t)json_int_at(waiting, team->name));
    size_t first = json_array_size(rows);
    for_each_amount (amount, team)
        json_array_append_new(rows, amount_row(team, amount));
    if (json_array_size(rows) == first)
        json_array_append_new(rows, amount_row(team, &usual));
    for (size_t i = first; i < json_array_size(rows); i++)
        json_object_update(json_array_get(rows, i), common);
}

static int by_name(const void *a, const void *b)
{
    return strverscmp((*(struct team *const *)a)->name, (*(struct team *const *)b)->name);
}

static json_t *team_rows(const struct ledger *ledger, const char *namespace,
                         const json_t *agent_metrics)
{
    json_t *rows = json_array();
    const struct budgets *budgets = budgets_of(ledger);
    if (!budgets)
        return rows;
    AUTO_JSON *waiting = budgets_count_waiting(budgets, ledger);
    AUTO_FREE struct team **teams = xcalloc(HASH_COUNT(budgets->teams), sizeof(struct team *));
    size_t count = 0;
    for_each_team (team, budgets)
        if (!namespace || strings_has(&team->held, namespace))
            teams[count++] = team;
    qsort(teams, count, sizeof(struct team *), by_name);
    for (size_t i = 0; i < count; i++)
        add_rows(rows, teams[i], waiting, agent_metrics);
    return rows;
}

static json_t *list_rows(struct cluster *cluster, const char *namespace)
{
    return team_rows(&cluster->ledger, namespace, cluster->agent_metrics);
}

static json_t *confined_rows(const struct confinement *scope)
{
    json_t *rows = team_rows(scope->ledger, scope->namespace, NULL);
    for_each_json (row, rows)
        json_object_set_new(row, "namespaces", json_pack("[s]", scope->namespace));
    return rows;
}

/* A team's name has its quota's namespace in it, which need not be the reader's. */
void teams_confine(struct ledger *ledger, const char *namespace)
{
    const struct budgets *budgets = budgets_of(ledger);
    if (!budgets)
        return;
    const struct team *own = budgets_team(budgets, namespace);
    for (struct team *team = budgets->teams; team; team = team->hh.next) {
        if (team != own)
            set_string(&team->name, "another team");
        else if (!streq(team->quota.namespace, namespace))
            set_string(&team->name, team->quota.name);
    }
}

static void add_number(struct strings *out, const json_t *row, const char *key, const char *unit)
{
    const json_t *number = json_at(row, key);
    if (number)
        *APPEND(out->items, out->count) =
            xprintf("%s%s", amount_text(json_number_value(number)).text, unit);
    else
        strings_add(out, "-");
}

static void list_cells(const json_t *row, struct strings *out)
{
    strings_add(out, json_text_at(row, "team"));
    strings_add(out, json_text_at(row, "resource"));
    add_number(out, row, "guaranteed", "");
    add_number(out, row, "ceiling", "");
    add_number(out, row, "booked", "");
    add_number(out, row, "borrowed", "");
    add_number(out, row, "usedMiB", " MiB");
    add_number(out, row, "waiting", "");
}

const struct status_table teams_table = {
    .key = "teams",
    .rows = list_rows,
    .headings = "TEAM, RESOURCE, GUARANTEED, CEILING, BOOKED, BORROWED, IN USE, WAITING",
    .cells = list_cells,
    .confined_rows = confined_rows,
};
