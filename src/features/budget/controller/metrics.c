#include "features/budget/controller/metrics.h"

#include "base/metrics.h"
#include "features/budget/model/teams.h"

/* Each returns NOT_NAMED if there is to be no sample. */

static int64_t guaranteed(const struct team *team, const struct quota_amount *amount)
{
    return team->min.of[amount->unit];
}

static int64_t ceiling(UNUSED const struct team *team, const struct quota_amount *amount)
{
    return amount->max;
}

static int64_t booked(const struct team *team, const struct quota_amount *amount)
{
    return team->booked.of[amount->unit];
}

static int64_t borrowed(const struct team *team, const struct quota_amount *amount)
{
    return team_borrowed(team, amount->unit);
}

static void write_amounts(const struct budgets *budgets, struct buf *out)
{
    static const struct {
        const char *name, *help;
        int64_t (*read)(const struct team *team, const struct quota_amount *amount);
    } families[] = {
        {"kerf_team_guaranteed", "A team's min.", guaranteed},
        {"kerf_team_ceiling", "A team's max.", ceiling},
        {"kerf_team_booked", "What a team's pods have booked.", booked},
        {"kerf_team_borrowed", "What a team has booked beyond its guarantee.", borrowed},
    };
    for (size_t i = 0; i < LENGTH(families); i++) {
        metric_family(out, families[i].name, "gauge", families[i].help);
        for_each_team (team, budgets) {
            for_each_amount (amount, team) {
                int64_t value = families[i].read(team, amount);
                if (value != NOT_NAMED)
                    metric_sample(out, families[i].name,
                                  LABELS("team", team->name, "resource", amount->resource),
                                  quota_amount_value(amount, value));
            }
        }
    }
}

static double mib_seconds(const struct team *team)
{
    return team->output.mib_seconds;
}

static double core_seconds(const struct team *team)
{
    return team->output.core_seconds;
}

static double taken_back(const struct team *team)
{
    return (double)team->output.taken_back;
}

static void write_counters(const struct budgets *budgets, struct buf *out)
{
    static const struct {
        const char *name, *help;
        double (*read)(const struct team *team);
    } families[] = {
        {"kerf_team_mib_seconds_total", "MiB that a team has booked, times seconds.", mib_seconds},
        {"kerf_team_core_seconds_total", "Percent of a card that a team has booked, times seconds.",
         core_seconds},
        {"kerf_team_taken_back_total", "Pods that a team has lost to others that took room back.",
         taken_back},
    };
    for (size_t i = 0; i < LENGTH(families); i++) {
        metric_family(out, families[i].name, "counter", families[i].help);
        for_each_team (team, budgets)
            metric_sample(out, families[i].name, LABELS("team", team->name),
                          families[i].read(team));
    }
}

void budget_metrics(const struct ledger *ledger, UNUSED const struct settings *settings,
                    struct buf *out)
{
    static const struct budgets none;
    const struct budgets *budgets = budgets_of(ledger);
    AUTO_JSON *waiting = NULL;
    if (budgets)
        waiting = budgets_count_waiting(budgets, ledger);
    else
        budgets = &none;
    write_amounts(budgets, out);
    metric_family(out, "kerf_team_waiting_pods", "gauge", "A team's pods that wait for cards.");
    for_each_team (team, budgets)
        metric_sample(out, "kerf_team_waiting_pods", LABELS("team", team->name),
                      (double)json_int_at(waiting, team->name));
    write_counters(budgets, out);
}
