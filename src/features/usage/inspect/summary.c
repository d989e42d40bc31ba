#include "features/usage/inspect/summary.h"

#include "features/usage/inspect/figures.h"
#include "features/usage/model/names.h"
#include "features/usage/model/settings.h"
#include "features/usage/plan/open_days.h"

#define BY_LABEL "label:"

enum { MOST_WARNINGS = 10 };

struct named_group {
    char *name;
    struct group_sums sums;
    UT_hash_handle hh;
};

struct usage_summary {
    char *namespace, *by;
    bool has_pods;
    struct day_range range;
    struct time_span period;
    struct open_days open;

    struct named_group *groups;
    struct group_sums total, *days, *day; /* `day` is the one whose rows are being added */
    json_t *measured;                     /* by UID: what the agents say of the ledger's pods */
    json_t *pods, *warnings;
};

static int check_grouping(const char *by, const struct settings *settings, struct error *err)
{
    if (streq(by, "namespace") || streq(by, "team") || streq(by, "pod") || streq(by, "day"))
        return 0;
    if (!text_starts(by, BY_LABEL))
        return error_set(err, "--by: \"%.64s\" is not namespace, team, pod, day or label:KEY", by);
    const struct strings *keys = usage_label_keys(settings);
    if (strings_has(keys, by + strlen(BY_LABEL)))
        return 0;
    AUTO(buf) kept = {0};
    for (size_t i = 0; i < keys->count; i++)
        buf_join(&kept, ", ", keys->items[i]);
    return error_set(err, "--by: \"%.128s\" is not in the setting usageLabels, which has: %.200s",
                     by + strlen(BY_LABEL), buf_text(&kept));
}

struct usage_summary *summary_new(const struct ledger *ledger, const struct settings *settings,
                                  const struct usage_query *query, int64_t now, struct error *err)
{
    const char *by = text_or(query->by, "namespace");
    struct day_range range;
    if (check_grouping(by, settings, err) < 0 ||
        day_range_read(query->from, query->to, query->days, (int32_t)(now / DAY_MS),
                       USAGE_KEPT_DAYS, &range, err) < 0)
        return NULL;
    struct usage_summary *summary = NEW(usage_summary);
    *summary = (struct usage_summary){
        .by = xstrdup(by),
        .has_pods = !query->omits_pods,
        .range = range,
        .period = {range.first * DAY_MS, min64(now, (range.last + 1) * DAY_MS)},
        .days = xcalloc((size_t)(range.last - range.first) + 1, sizeof *summary->days),
        .measured = json_object(),
        .pods = json_array(),
        .warnings = json_array()};
    set_string(&summary->namespace, query->namespace);
    open_days_init(&summary->open, ledger, settings, now);
    return summary;
}

void summary_free(struct usage_summary *summary)
{
    struct named_group *group = summary->groups;
    HASH_CLEAR(hh, summary->groups);
    while (group) {
        struct named_group *next = group->hh.next;
        free(group->name);
        free(group);
        group = next;
    }
    open_days_done(&summary->open);
    json_decref(summary->measured);
    json_decref(summary->pods);
    json_decref(summary->warnings);
    free(summary->namespace);
    free(summary->by);
    free(summary->days);
    free(summary);
}

struct day_range summary_days(const struct usage_summary *summary)
{
    return summary->range;
}

static bool shows(const struct usage_summary *summary, const char *namespace)
{
    return !summary->namespace || streq(summary->namespace, namespace);
}

/* Takes `text`. */
static void warn(struct usage_summary *summary, json_t *text)
{
    if (json_array_size(summary->warnings) < MOST_WARNINGS)
        json_array_append(summary->warnings, text);
    json_decref(text);
}

/* Returns NULL if the report has no groups. The name need not end at its length. */
static const char *group_name(const char *by, struct row_heading heading, size_t *ret_length)
{
    const char *name = NULL;
    if (streq(by, "namespace")) {
        name = heading.namespace;
    } else if (streq(by, "team")) {
        name = text_or(heading.team, heading.namespace);
    } else if (text_starts(by, BY_LABEL)) {
        const char *value = labels_find(heading.labels, by + strlen(BY_LABEL), ret_length);
        if (value)
            return value;
        name = streq(heading.labels, OTHER_NAME) ? OTHER_NAME : "(none)";
    }
    *ret_length = strlen(text_or(name, ""));
    return name;
}

static void add_row(void *arg, struct row_heading heading, const struct usage_sums *sums)
{
    struct usage_summary *summary = arg;
    if (!shows(summary, heading.namespace))
        return;
    group_sums_add(&summary->total, heading.kind, sums);
    group_sums_add(summary->day, heading.kind, sums);
    size_t length;
    const char *name = group_name(summary->by, heading, &length);
    if (!name)
        return;
    struct named_group *group;
    HASH_FIND(hh, summary->groups, name, length, group);
    if (!group) {
        group = NEW(named_group);
        group->name = xstrndup(name, length);
        HASH_ADD_KEYPTR(hh, summary->groups, group->name, length, group);
    }
    group_sums_add(&group->sums, heading.kind, sums);
}

/* False if the day is outside the period. */
static bool select_day(struct usage_summary *summary, int32_t day)
{
    if (day < summary->range.first || day > summary->range.last)
        return false;
    summary->day = &summary->days[day - summary->range.first];
    return true;
}

void summary_add_day(struct usage_summary *summary, const struct stored_day *day)
{
    if (!day->day)
        warn(summary, json_sprintf("the ConfigMap %.64s is not a day's totals", day->name));
    if (!select_day(summary, day->day))
        return;
    struct open_day *open = open_days_find(&summary->open, day->day);
    size_t n_malformed = 0;
    if (open)
        n_malformed = open_days_load(open, day->until, day->rows);
    else
        n_malformed = totals_parse(day->rows, add_row, summary);
    if (n_malformed)
        warn(summary,
             json_sprintf("%s (the ConfigMap %.64s) has malformed rows, which are left out",
                          day_text(day->day).text, day->name));
}

/* Takes `measured`, which may be NULL. */
static void add_pod(struct usage_summary *summary, const struct measured_pod *pod, const char *node,
                    json_t *measured)
{
    AUTO_JSON *more = measured;
    /* A pod that has just been bound may seem to be so for up to half a second from now. */
    bool is_later = pod->since - 1000 >= summary->period.to;
    if (is_later || (pod->ended && pod->ended <= summary->period.from))
        return;
    const char *team = team_name_of(summary->open.ledger, pod->namespace);
    json_t *figures = figures_of_pod(pod, node, team, summary->period);
    json_object_update(figures, more);
    json_array_append_new(summary->pods, figures);
}

void summary_add_report(struct usage_summary *summary, const struct stored_report *stored)
{
    const struct node_report *report = stored->report;
    if (!report) {
        if (!summary->namespace)
            warn(summary, json_sprintf("the report of node %s is malformed", stored->node));
        return;
    }
    open_days_add_report(&summary->open, report);
    for (size_t i = 0; summary->has_pods && i < report->n_pods; i++) {
        struct measured_pod pod = report->pods[i];
        const struct pod_info *info = ledger_pod(summary->open.ledger, pod.uid);
        if (!shows(summary, pod.namespace))
            continue;
        if (info && streq(info->pod->node, stored->node)) {
            json_object_set_new(summary->measured, pod.uid,
                                figures_of_shares(&pod, summary->open.now));
        } else if (!info) {
            pod.ended = pod.ended ? pod.ended : report->at;
            add_pod(summary, &pod, stored->node, figures_of_shares(&pod, pod.ended));
        }
    }
}

static void add_running_pods(struct usage_summary *summary)
{
    const struct ledger *ledger = summary->open.ledger;
    for (const struct pod_info *info = ledger->pod_infos; info; info = info->hh.next) {
        const struct pod *pod = info->pod;
        if (!pod->node || !info->allocations || !shows(summary, pod->namespace))
            continue;
        const struct measured_pod running = {.namespace = pod->namespace,
                                             .name = pod->name,
                                             .kind = booked_kind_of(pod),
                                             .booked = booked_by(pod, info->allocations->node),
                                             .since = booked_since(pod)};
        if (running.booked.cards || running.booked.mib)
            add_pod(summary, &running, pod->node,
                    json_incref(json_at(summary->measured, pod->uid)));
    }
}

static int by_card_hours(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    double x = json_real_value(json_at(a, "cardHours")),
           y = json_real_value(json_at(b, "cardHours"));
    if (x != y)
        return x > y ? -1 : 1;
    return strverscmp(json_text_at(a, "name"), json_text_at(b, "name"));
}

static json_t *sorted(const json_t *list)
{
    size_t count = json_array_size(list);
    AUTO_FREE json_t **items = xcalloc(count + 1, sizeof(json_t *));
    for (size_t i = 0; i < count; i++)
        items[i] = json_array_get(list, i);
    qsort(items, count, sizeof(json_t *), by_card_hours);
    json_t *result = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(result, items[i]);
    return result;
}

json_t *summary_finish(struct usage_summary *summary)
{
    open_days_close(&summary->open);
    for (int i = 0; i < OPEN_DAYS; i++)
        if (select_day(summary, summary->open.days[i].day))
            for_each_row (row, &summary->open.days[i].totals)
                add_row(summary, totals_heading(row), &row->sums);
    if (summary->has_pods)
        add_running_pods(summary);

    AUTO_JSON *rows = json_array();
    for (const struct named_group *group = summary->groups; group; group = group->hh.next)
        json_array_append_new(rows, figures_of_group("name", group->name, &group->sums));
    json_t *days = json_array();
    for (int32_t day = summary->range.first; select_day(summary, day); day++)
        json_array_append_new(days, figures_of_group("day", day_text(day).text, summary->day));

    json_t *report = json_pack("{ss ss ss}", "from", moment_text(summary->period.from).text, "to",
                               moment_text(summary->period.to).text, "by", summary->by);
    json_object_set_new(report, "total", figures_of_group(NULL, NULL, &summary->total));
    json_object_set_new(report, "rows", sorted(rows));
    json_object_set_new(report, "days", days);
    json_object_set_new(report, "pods", sorted(summary->pods));
    json_object_set(report, "warnings", summary->warnings);
    return report;
}
