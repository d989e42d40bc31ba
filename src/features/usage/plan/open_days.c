#include "features/usage/plan/open_days.h"

#include "features/usage/model/past.h"
#include "features/usage/model/settings.h"

void open_days_init(struct open_days *open, const struct ledger *ledger,
                    const struct settings *settings, int64_t now)
{
    *open = (struct open_days){.ledger = ledger, .settings = settings, .now = now};
    for (int i = 0; i < OPEN_DAYS; i++) {
        int32_t day = (int32_t)(now / DAY_MS) + 1 - OPEN_DAYS + i;
        open->days[i] = (struct open_day){day, day * DAY_MS, {.most_bytes = MOST_DAY_BYTES}};
    }
}

void open_days_done(struct open_days *open)
{
    for (int i = 0; i < OPEN_DAYS; i++)
        day_totals_done(&open->days[i].totals);
}

struct open_day *open_days_find(struct open_days *open, int64_t day)
{
    for (int i = 0; i < OPEN_DAYS; i++)
        if (open->days[i].day == day)
            return &open->days[i];
    return NULL;
}

size_t open_days_load(struct open_day *day, int64_t until, const char *rows)
{
    day->until = max64(day->until, until);
    return totals_decode(&day->totals, rows);
}

static int64_t uncounted_ms(const struct open_days *open, const struct open_day *day, int64_t from,
                            int64_t to)
{
    int64_t end = min64(open->now, (day->day + 1) * DAY_MS);
    return min64(to, end) - max64(from, day->until);
}

static bool is_counted(const struct open_days *open, int64_t from, int64_t to)
{
    for (int i = 0; i < OPEN_DAYS; i++)
        if (uncounted_ms(open, &open->days[i], from, to) > 0)
            return false;
    return true;
}

static void add_booking(struct open_days *open, struct row_heading heading, struct booked amount,
                        int64_t from, int64_t to)
{
    heading.team = team_name_of(open->ledger, heading.namespace);
    for (struct open_day *day = open->days; day < open->days + OPEN_DAYS; day++) {
        double ms = (double)uncounted_ms(open, day, from, to);
        if (ms <= 0)
            continue;
        struct totals_row *row = totals_need(&day->totals, heading);
        totals_set_team(&day->totals, row, heading.team);
        row->fresh.of[SUM_BOOKED_CARDS] += ms * (double)amount.cards / WHOLE_CARD;
        row->fresh.of[SUM_BOOKED_MEMORY] += ms * (double)amount.mib / 1000;
    }
}

static void add_measured(const struct open_days *open, struct open_day *day,
                         const struct day_totals *measured)
{
    for_each_row (each, measured) {
        struct row_heading heading = totals_heading(each);
        heading.team = team_name_of(open->ledger, heading.namespace);
        struct totals_row *row = totals_need(&day->totals, heading);
        for (int i = FIRST_MEASURED_SUM; i < N_SUMS; i++)
            row->fresh.of[i] += each->sums.of[i];
    }
}

void open_days_add_report(struct open_days *open, const struct node_report *report)
{
    for (int i = 0; i < REPORT_DAYS; i++) {
        struct open_day *day = open_days_find(open, report->at / DAY_MS - i);
        if (day)
            add_measured(open, day, &report->days[i]);
    }
    for (size_t i = 0; i < report->n_pods; i++) {
        const struct measured_pod *pod = &report->pods[i];
        int64_t to = pod->ended ? pod->ended : report->at;
        if (is_counted(open, pod->since, to) || past_knows_pod(open->ledger, pod->uid))
            continue;
        add_booking(open, (struct row_heading){pod->namespace, NULL, pod->labels, pod->kind},
                    pod->booked, pod->since, to);
    }
}

static void add_ledger(struct open_days *open)
{
    for (const struct pod_info *info = open->ledger->pod_infos; info; info = info->hh.next) {
        const struct pod *pod = info->pod;
        if (!pod->node || !info->allocations)
            continue;
        struct booked amount = booked_by(pod, info->allocations->node);
        if (!amount.cards && !amount.mib)
            continue;
        AUTO_FREE char *labels = booked_labels(pod, usage_label_keys(open->settings));
        add_booking(open, (struct row_heading){pod->namespace, NULL, labels, booked_kind_of(pod)},
                    amount, booked_since(pod), FOREVER);
    }
    for (const struct past_booking *past = past_first(open->ledger); past; past = past->next)
        add_booking(open, (struct row_heading){past->namespace, NULL, past->labels, past->kind},
                    past->amount, past->from, past->to);
}

void open_days_close(struct open_days *open)
{
    add_ledger(open);
    for (struct open_day *day = open->days; day < open->days + OPEN_DAYS; day++) {
        day->until = max64(day->until, open->now);
        for_each_row (row, &day->totals) {
            for (int i = 0; i < N_SUMS; i++) {
                if (i >= FIRST_MEASURED_SUM)
                    row->fresh.of[i] -= row->sums.of[i];
                if (row->fresh.of[i] < 0)
                    row->fresh.of[i] = 0;
            }
            sums_add(&row->sums, &row->fresh);
        }
    }
}

bool open_day_has_changed(const struct open_day *day)
{
    for_each_row (row, &day->totals)
        for (int i = 0; i < N_SUMS; i++)
            if (row->fresh.of[i] >= 1)
                return true;
    return false;
}
