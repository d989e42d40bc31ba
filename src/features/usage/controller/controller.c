/* The leader stores the open days' totals from time to time, and counts what it has added. */
#include "features/usage/controller/controller.h"

#include "base/log.h"
#include "base/metrics.h"
#include "features/usage/controller/idle_shares.h"
#include "features/usage/model/past.h"
#include "features/usage/plan/open_days.h"
#include "features/usage/store/store.h"
#include "net/loop.h"

enum {
    /* Each round reads all nodes' reports, so a large cluster has fewer rounds. */
    ROUND_MS_PER_NODE = 60,
    LEAST_ROUND_MS = 30000,
    MOST_ROUND_MS = 300000,

    /* The agents have this long to report the pods that ended before this process saw them. */
    FIRST_ROUND_MS = 15000,
    SYNC_POLL_MS = 100,
    MOST_DELETIONS = 20, /* in a round */
};

struct usage_controller {
    struct control *control;
    struct timer *timer;
    bool is_recording, follows_reports;
    struct day_totals counters; /* by namespace and kind, since the process started */
    uint64_t n_writes, n_failures;

    /* While a round runs */
    struct open_days open;
    char *versions[OPEN_DAYS];
    int writing, n_deletions;
};

static void end_round(struct usage_controller *usage, const char *failure)
{
    if (failure) {
        log_warn("usage: %s", failure);
        usage->n_failures++;
    }
    open_days_done(&usage->open);
    for (int i = 0; i < OPEN_DAYS; i++)
        free(MOVE(usage->versions[i]));
    int64_t pause = (int64_t)HASH_COUNT(usage->control->ledger.nodes) * ROUND_MS_PER_NODE;
    timer_set(usage->timer, max64(LEAST_ROUND_MS, min64(pause, MOST_ROUND_MS)));
}

static void write_next(struct usage_controller *usage);

static void on_written(void *arg, const struct kube_reply *reply)
{
    struct usage_controller *usage = arg;
    const struct open_day *day = &usage->open.days[usage->writing++];
    if (!reply->ok) {
        AUTO_FREE char *why = xprintf("storing %s: %s", day_text(day->day).text, reply->why.text);
        end_round(usage, why);
        return;
    }
    usage->n_writes++;
    for_each_row (row, &day->totals) {
        struct totals_row *counter = totals_need(
            &usage->counters, (struct row_heading){row->namespace, NULL, "", row->kind});
        totals_set_team(&usage->counters, counter, row->team);
        sums_add(&counter->sums, &row->fresh);
    }
    write_next(usage);
}

static void write_next(struct usage_controller *usage)
{
    struct control *control = usage->control;
    while (usage->writing < OPEN_DAYS && !open_day_has_changed(&usage->open.days[usage->writing]))
        usage->writing++;
    if (usage->writing == OPEN_DAYS || !control_may_act(control)) {
        end_round(usage, NULL);
        return;
    }
    const struct open_day *day = &usage->open.days[usage->writing];
    AUTO_FREE char *rows = totals_encode(&day->totals);
    const struct stored_day stored = {.version = usage->versions[usage->writing],
                                      .day = day->day,
                                      .until = day->until,
                                      .rows = rows};
    store_write_day(&control->kube, control->options.namespace, &stored, on_written, usage);
}

static void on_day(void *arg, const struct stored_day *stored)
{
    struct usage_controller *usage = arg;
    struct open_day *day = open_days_find(&usage->open, stored->day);
    if (!day) /* it is 400 days old or damaged, and gives way */
        return;
    set_string(&usage->versions[day - usage->open.days], stored->version);
    size_t n_malformed = open_days_load(day, stored->until, stored->rows);
    if (n_malformed)
        log_warn("usage: ConfigMap %s: %zu malformed rows are dropped", stored->name, n_malformed);
}

static void on_report(void *arg, const struct stored_report *stored)
{
    struct usage_controller *usage = arg;
    struct control *control = usage->control;
    if (stored->report && stored->report->at / DAY_MS >= usage->open.days[0].day) {
        open_days_add_report(&usage->open, stored->report);
        return;
    }
    if (usage->n_deletions++ >= MOST_DELETIONS)
        return;
    if (stored->fault)
        log_warn("usage: dropping the report of node %s: %s", stored->node, stored->fault);
    store_delete_report(&control->kube, control->options.namespace, stored->node, stored->version);
}

static void on_read(void *arg, const struct error *err)
{
    struct usage_controller *usage = arg;
    if (err) {
        end_round(usage, err->text);
        return;
    }
    open_days_close(&usage->open);
    write_next(usage);
}

static void begin_round(struct usage_controller *usage)
{
    static const struct store_reader reader = {on_day, on_report, on_read};
    struct control *control = usage->control;
    open_days_init(&usage->open, &control->ledger, &control->settings, wall_ms());
    usage->writing = usage->n_deletions = 0;
    struct day_range days = {usage->open.days[0].day, usage->open.days[OPEN_DAYS - 1].day};
    store_read(&control->kube, control->options.namespace, days, &reader, usage);
}

/* A standby records too, so that it knows what ended after the leader's last write. */
static void tick(void *arg)
{
    struct usage_controller *usage = arg;
    struct control *control = usage->control;
    if (!usage->is_recording && !control_is_synced(control)) {
        timer_set(usage->timer, SYNC_POLL_MS);
    } else if (!usage->is_recording) {
        past_start(&control->ledger, &control->settings, wall_ms);
        usage->is_recording = true;
        timer_set(usage->timer, FIRST_ROUND_MS);
    } else if (control_may_act(control)) {
        begin_round(usage);
    } else {
        timer_set(usage->timer, FIRST_ROUND_MS);
    }
}

static void *start(struct control *control, UNUSED struct error *err)
{
    struct usage_controller *usage = NEW(usage_controller);
    usage->control = control;
    usage->counters.most_bytes = MOST_DAY_BYTES;
    usage->timer = timer_new(tick, usage);
    timer_set(usage->timer, SYNC_POLL_MS);
    return usage;
}

static void resume(void *state)
{
    struct usage_controller *usage = state;
    if (!usage->follows_reports)
        idle_shares_follow(usage->control);
    usage->follows_reports = true;
}

static void write_metrics(void *state, struct buf *out)
{
    static const struct {
        const char *name, *help;
        enum usage_sum sum;
        double scale;
    } families[] = {
        {"kerf_usage_booked_card_seconds_total", "Cards that were booked, over time.",
         SUM_BOOKED_CARDS, 0.001},
        {"kerf_usage_measured_card_seconds_total", "Of that, what agents measured.",
         SUM_MEASURED_CARDS, 0.001},
        {"kerf_usage_used_card_seconds_total", "Of what was measured, what was used.",
         SUM_USED_CARDS, 0.001},
        {"kerf_usage_idle_card_seconds_total", "Of what was measured, what was idle.",
         SUM_IDLE_CARDS, 0.001},
        {"kerf_usage_booked_mib_seconds_total", "Memory that was booked, over time.",
         SUM_BOOKED_MEMORY, 1},
        {"kerf_usage_used_mib_seconds_total", "Memory that was in use, over time.", SUM_USED_MEMORY,
         1},
    };
    const struct usage_controller *usage = state;
    for (size_t i = 0; i < LENGTH(families); i++) {
        metric_family(out, families[i].name, "counter", families[i].help);
        for_each_row (row, &usage->counters)
            metric_sample(out, families[i].name,
                          LABELS("namespace", row->namespace, "team",
                                 text_or(row->team, row->namespace), "kind",
                                 booked_kind_names[row->kind]),
                          row->sums.of[families[i].sum] * families[i].scale);
    }
    metric_single(out, "kerf_usage_writes_total", "Times that a day's totals were stored.",
                  (double)usage->n_writes);
    metric_single(out, "kerf_usage_failures_total", "Times that they could not be read or stored.",
                  (double)usage->n_failures);
}

const struct control_hooks usage_control = {
    .start = start,
    .resume = resume,
    .metrics = write_metrics,
};
