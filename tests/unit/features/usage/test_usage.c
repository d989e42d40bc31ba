#include "core/idle.h"
#include "features/usage/inspect/print.h"
#include "features/usage/inspect/summary.h"
#include "features/usage/model/names.h"
#include "features/usage/plan/pace.h"
#include "support.h"

#define TODAY 20819 /* 2027-01-01 */
#define NOON (TODAY * DAY_MS + DAY_MS / 2)
#define HOUR INT64_C(3600000)
#define CARD "GPU-a,10,16000,100,T4,0,true:"

#define assert_near(value, expected) assert_float_equal(value, expected, 1e-4)

static double number_at(const json_t *object, const char *key)
{
    assert_true(json_is_number(json_at(object, key)));
    return json_number_value(json_at(object, key));
}

static void put_pod(struct ledger *ledger, const char *name, const char *annotations,
                    const char *spec)
{
    AUTO_JSON *object = test_json(
        "{'metadata':{'name':'%s','uid':'%s','namespace':'ns','labels':{'app':'%s','x':'y'},"
        "'annotations':{%s}},'spec':{'nodeName':'a',%s},'status':{'conditions':[{'type':"
        "'PodScheduled','status':'True','lastTransitionTime':'2027-01-01T10:00:00Z'}]}}",
        name, name, name, annotations, spec);
    ledger_put_pod(ledger, pod_read(object, test_settings()));
}

#define ALLOCATED(text) "'hami.io/vgpu-devices-allocated':'" text "'"

static struct usage_summary *summarize(const struct ledger *ledger, struct usage_query query)
{
    struct error err;
    struct usage_summary *summary = summary_new(ledger, test_settings(), &query, NOON + 500, &err);
    if (!summary)
        fail_msg("%s", err.text);
    return summary;
}

static json_t *finish(struct usage_summary *summary)
{
    json_t *report = summary_finish(summary);
    summary_free(summary);
    return report;
}

static const json_t *named(const json_t *report, const char *list, const char *name)
{
    for_each_json (row, json_at(report, list))
        if (streq(json_text_at(row, "name"), name))
            return row;
    fail_msg("%s has no %s", list, name);
    return NULL;
}

TEST(shares_slices_and_loans_each_count_for_their_part_of_a_card)
{
    AUTO(ledger) ledger = {0};
    test_node(&ledger, "a", CARD);
    put_pod(&ledger, "memory", ALLOCATED("GPU-a,NVIDIA,4000,10:;"),
            "'containers':[" SHARE("c", 1, 4000, 10) "]");
    put_pod(&ledger, "compute", ALLOCATED("GPU-a,NVIDIA,1000,50:;"),
            "'containers':[" SHARE("c", 1, 1000, 50) "]");
    put_pod(&ledger, "loan", "'kerf.io/loan':'true'," ALLOCATED("GPU-a,NVIDIA,2000,0:;"),
            "'containers':[" SHARE("c", 1, 2000, 100) "]");
    put_pod(&ledger, "slice", "",
            "'containers':[" WITH_LIMITS("c", "'nvidia.com/mig-1g.5gb':'7'") "]");
    put_pod(
        &ledger, "init", ALLOCATED("GPU-a,NVIDIA,8000,0:;GPU-a,NVIDIA,1000,0:;"),
        "'initContainers':[" SHARE("i", 1, 8000, 0) "],'containers':[" SHARE("c", 1, 1000, 0) "]");
    put_pod(&ledger, "plain", "", "'containers':[{'name':'c'}]");
    AUTO_JSON *report = finish(summarize(&ledger, (struct usage_query){.by = "label:app"}));
    assert_int_equal(json_array_size(json_at(report, "rows")), 5);
    assert_near(number_at(named(report, "rows", "memory"), "cardHours"), 0.5);
    assert_near(number_at(named(report, "rows", "compute"), "cardHours"), 1);
    assert_near(number_at(named(report, "rows", "init"), "cardHours"), 1);
    const json_t *kinds = json_at(report, "total", "cardHoursByKind");
    assert_near(number_at(kinds, "loan"), 0.25);
    assert_near(number_at(kinds, "slice"), 2);
    assert_near(number_at(named(report, "pods", "slice"), "cardHours"), 2);
    assert_true(json_is_null(json_at(named(report, "pods", "slice"), "idle")));
    assert_true(json_is_null(json_at(report, "total", "meanPercent")));
}

static void add_day(struct usage_summary *summary, int32_t day, const char *rows)
{
    summary_add_day(summary, &(struct stored_day){"map", "1", day, (day + 1) * DAY_MS, rows});
}

#define ML \
    "ml share lab/research app=train 7200000 3686400 3600000 900000 1800000 1000 250 500 600\n"
#define WEB "web slice - - 3600000 0 0 0 0 0 0 0 0\n"

TEST(stored_days_are_added_up_within_the_period_and_the_namespace)
{
    AUTO(ledger) ledger = {0};
    struct usage_summary *summary =
        summarize(&ledger, (struct usage_query){.by = "team", .days = 10});
    add_day(summary, TODAY - 10, ML);
    add_day(summary, TODAY - 9, ML "ml share - - 1 2\n" WEB);
    add_day(summary, TODAY - 1, ML);
    AUTO_JSON *report = finish(summary);
    const json_t *team = named(report, "rows", "lab/research"), *days = json_at(report, "days");
    assert_near(number_at(team, "cardHours"), 4);
    assert_near(number_at(team, "gibHours"), 2);
    assert_near(number_at(team, "wastedCardHours"), 1.5);
    assert_near(number_at(team, "idlePercent"), 50);
    assert_near(number_at(team, "meanPercent"), 25);
    assert_int_equal(json_array_size(days), 10);
    assert_string_equal(json_text_at(json_array_get(days, 0), "day"), "2026-12-23");
    assert_near(number_at(json_array_get(days, 0), "cardHours"), 3);
    assert_contains(json_string_value(json_array_get(json_at(report, "warnings"), 0)),
                    "2026-12-23");

    test_node(&ledger, "a", CARD);
    test_running(&ledger, "secret", "a", "GPU-a", 1000, 0);
    summary = summarize(&ledger, (struct usage_query){.namespace = "web", .by = "label:app"});
    add_day(summary, TODAY - 9, ML WEB);
    add_day(summary, TODAY - 1, ML WEB);
    summary_add_report(summary, &(struct stored_report){.node = "secret"});
    AUTO_JSON *own = finish(summary);
    AUTO_FREE char *text = json_write(own);
    assert_near(number_at(json_at(own, "total"), "cardHours"), 2);
    assert_false(strstr(text, "train") || strstr(text, "secret"));
}

TEST(a_malformed_query_names_its_flag)
{
    const struct {
        struct usage_query query;
        const char *fault;
    } cases[] = {
        {{.by = "node"}, "--by: \"node\" is not"},
        {{.by = "label:x"}, "usageLabels, which has: app,"},
        {{.from = "2026-02-30"}, "--from: \"2026-02-30\""},
        {{.to = "2026-12-01T"}, "--to:"},
        {{.from = "2026-12-02", .to = "2026-12-01"}, "is after"},
        {{.from = "2026-12-02", .days = 3}, "does not go with"},
        {{.days = 401}, "--days"},
        {{.to = "2020-01-01"}, "kept only from 2025-11-28"},
    };
    AUTO(ledger) ledger = {0};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct error err;
        assert_null(summary_new(&ledger, test_settings(), &cases[i].query, NOON, &err));
        assert_contains(err.text, cases[i].fault);
    }
}

TEST(a_flood_of_labels_or_namespaces_keeps_the_size_and_the_sum)
{
    AUTO(day_totals) totals = {.most_bytes = MOST_DAY_BYTES};
    for (int i = 0; i < 30000; i++) {
        AUTO_FREE char *name = xprintf("namespace-%d", i < 5000 ? 0 : i / 2);
        AUTO_FREE char *labels = xprintf("app=%060d", i);
        struct totals_row *row = totals_need(&totals, (struct row_heading){name, "a/b", labels, 0});
        row->sums.of[SUM_BOOKED_CARDS] += 1e6;
        if (i == 5000) /* one namespace's flood has left room for the next one's labels */
            assert_string_equal(row->labels, labels);
    }
    AUTO_FREE char *text = totals_encode(&totals);
    assert_in_range(strlen(text), 1, MOST_DAY_BYTES);
    AUTO(day_totals) again = {.most_bytes = MOST_DAY_BYTES};
    assert_int_equal(totals_decode(&again, text), 0);
    double sum = 0;
    for_each_row (row, &again)
        sum += row->sums.of[SUM_BOOKED_CARDS] / 1e6;
    assert_near(sum, 30000);
    assert_contains(text, "\n" OTHER_NAME " share");
}

TEST(names_stay_text_in_a_spreadsheet)
{
    const char *const cases[][2] = {
        {"ml", "\"ml\""},          {"(none)", "\"(none)\""}, {"market-1", "\"market-1\""},
        {"007", "\"'007\""},       {"1e5", "\"'1e5\""},      {"=1+1", "\"'=1+1\""},
        {"-a", "\"'-a\""},         {"@a", "\"'@a\""},        {"TRUE", "\"'TRUE\""},
        {"sept-2", "\"'sept-2\""}, {"(5)", "\"'(5)\""},      {"a\",b\n", "\"a\"\",b?\""},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *report = json_pack("{ss s[{ss sf}]}", "by", "team", "rows", "name", cases[i][0],
                                      "cardHours", 1.5);
        AUTO(buf) out = {0};
        usage_print_csv(report, false, &out);
        AUTO_FREE char *line = xprintf("\n%s,1.5,", cases[i][1]);
        assert_contains(out.data, line);
    }
}

/* Measuring */

struct metered {
    struct node_report report;
    struct share_reading reading;
    int64_t now;
};

static void metered_done(struct metered *m)
{
    node_report_done(&m->report);
}

static struct metered metered_at(int64_t now)
{
    struct metered m = {
        EMPTY_NODE_REPORT, {1, 8000, 50, 16000, WHOLE_CARD / 2, 1000, 0, 1, false}, now};
    struct measured_pod *pod = APPEND(m.report.pods, m.report.n_pods);
    *pod = (struct measured_pod){.uid = xstrdup("p"),
                                 .namespace = xstrdup("ns"),
                                 .name = xstrdup("p"),
                                 .labels = xstrdup("app=p")};
    APPEND(pod->shares, pod->n_shares)->name = xstrdup("c");
    return m;
}

/* Samples each second, and returns the greatest urgency. */
static enum urgency run_for(struct metered *m, int seconds)
{
    enum urgency most = ROUTINE;
    for (; seconds-- > 0; m->now += 1000) {
        meter_advance(&m->report, m->now);
        struct totals_row *row =
            totals_need(&m->report.days[0], (struct row_heading){"ns", NULL, "app=p", 0});
        enum urgency urgency =
            meter_observe(m->report.pods->shares, &m->reading, m->now, &row->sums);
        most = (enum urgency)max64(most, urgency);
    }
    return most;
}

static void restart(struct metered *m, int64_t gap_ms)
{
    struct error err;
    AUTO_FREE char *text = node_report_encode(&m->report);
    node_report_done(&m->report);
    assert_int_equal(node_report_decode(&m->report, text, &err), 0);
    m->now += gap_ms;
}

TEST(peak_mean_idle_time_and_the_suggestion_follow_from_the_samples)
{
    AUTO(ledger) ledger = {0};
    test_node(&ledger, "a", CARD);
    put_pod(&ledger, "p", ALLOCATED("GPU-a,NVIDIA,8000,50:;"),
            "'containers':[" SHARE("c", 1, 8000, 50) "]");
    AUTO(metered) m = metered_at(NOON - 2 * HOUR);
    m.reading.load = 20;
    run_for(&m, 3600);
    m.reading.load = 0;
    m.reading.used_mib = 3000;
    run_for(&m, 3600);
    struct usage_summary *summary = summarize(&ledger, (struct usage_query){0});
    summary_add_report(summary, &(struct stored_report){.node = "a", .report = &m.report});
    AUTO_JSON *report = finish(summary);
    const json_t *row = named(report, "rows", "ns"), *pod = named(report, "pods", "p");
    assert_near(number_at(row, "cardHours"), 1);
    assert_float_equal(number_at(row, "usedCardHours"), 0.2, 0.001);
    assert_float_equal(number_at(row, "idlePercent"), 50, 0.2);
    assert_near(number_at(row, "meanPercent"), 25);
    assert_near(number_at(row, "peakPercent"), 37.5);
    assert_near(number_at(row, "suggestedPercent"), 48);
    assert_int_equal(json_int_at(pod, "meanMiB"), 2000);
    assert_int_equal(json_int_at(pod, "suggestedMiB"), 3840);
    assert_int_equal(json_int_at(pod, "idleSeconds"), 3601);
    const json_t *container = json_array_get(json_at(pod, "containers"), 0);
    assert_int_equal(json_int_at(container, "meanCores"), 10);
    assert_int_equal(json_int_at(container, "suggestedCores"), 25);
}

TEST(a_share_that_has_just_started_is_suggested_its_booking)
{
    AUTO(ledger) ledger = {0};
    test_node(&ledger, "a", CARD);
    put_pod(&ledger, "p", ALLOCATED("GPU-a,NVIDIA,8000,50:;"),
            "'containers':[" SHARE("c", 1, 8000, 50) "]");
    AUTO(metered) m = metered_at(NOON - 2000);
    run_for(&m, 2);
    struct usage_summary *summary = summarize(&ledger, (struct usage_query){0});
    summary_add_report(summary, &(struct stored_report){.node = "a", .report = &m.report});
    AUTO_JSON *report = finish(summary);
    assert_int_equal(json_int_at(named(report, "pods", "p"), "suggestedMiB"), 8000);
}

TEST(a_share_stays_idle_over_a_restart_unless_it_worked_meanwhile)
{
    AUTO(metered) m = metered_at(NOON);
    run_for(&m, 100);
    restart(&m, 50000);
    run_for(&m, 1);
    assert_int_equal(m.report.pods->shares->active_at, NOON);
    assert_near(m.report.days[0].rows->sums.of[SUM_MEASURED_CARDS], 75000);

    m.reading.launches = 0; /* its process has ended */
    assert_int_equal(run_for(&m, 5), ROUTINE);
    restart(&m, 50000);
    m.reading.launches = 9;
    assert_int_equal(run_for(&m, 1), URGENT);
    assert_false(share_is_idle(m.report.pods->shares));

    m.reading.is_hidden = true;
    run_for(&m, 100);
    assert_false(share_is_idle(m.report.pods->shares));
}

TEST(midnight_begins_new_sums_and_keeps_yesterdays)
{
    AUTO(metered) m = metered_at(TODAY * DAY_MS - 100000);
    run_for(&m, 301);
    assert_near(m.report.days[1].rows->sums.of[SUM_MEASURED_CARDS], 49500);
    assert_near(m.report.days[0].rows->sums.of[SUM_MEASURED_CARDS], 100000);
    assert_near(m.report.days[0].rows->sums.of[SUM_PEAK_MEMORY], 200000);
    assert_int_equal(m.report.pods->shares->peak_yesterday, 1000);
    restart(&m, 2 * DAY_MS);
    run_for(&m, 1);
    assert_null(m.report.days[1].rows);
}

static int writes_in_an_hour(struct report_pace *pace, int64_t *now, enum urgency urgency)
{
    int count = 0;
    for (int i = 0; i < 3600; i++) {
        pace_note(pace, urgency, 0);
        count += pace_take(pace, *now += 1000);
    }
    return count;
}

TEST(an_agents_writes_are_bounded_and_a_waking_share_does_not_wait)
{
    int64_t now = 0;
    struct report_pace pace = pace_new(now);
    assert_false(pace_take(&pace, now += HOUR));
    assert_in_range(writes_in_an_hour(&pace, &now, ROUTINE), 12, 18);
    assert_int_equal(writes_in_an_hour(&pace, &now, ROUTINE), 12);
    assert_in_range(writes_in_an_hour(&pace, &now, NOTABLE), 120, 120 + PACE_BURST);
    pace_note(&pace, URGENT, 0);
    assert_true(pace_take(&pace, now + 1));
}

TEST(the_ledger_knows_an_idle_share_only_while_its_agent_reports)
{
    AUTO(ledger) ledger = {0};
    struct node *node = test_node(&ledger, "a", CARD);
    const struct pod_info *info = test_running(&ledger, "p", "a", "GPU-a", 8000, 0);
    idle_shares_reset(node, NOON);
    idle_shares_add(node, "p", "c", (struct idle_share){NOON - HOUR, 1000, 3000});
    struct idle_share share;
    assert_true(idle_share_of(info, "c", 1, NOON, &share));
    assert_true(share.since == NOON - HOUR && share.used_mib == 1008 && share.peak_mib == 3008);
    assert_false(idle_share_of(info, "d", 1, NOON, &share));
    assert_false(idle_share_of(info, "c", 1, NOON + HOUR, &share));
    ledger_put_lease(&ledger, "a", 0, 1);
    assert_false(idle_share_of(info, "c", 1, NOON, &share));
}

RUN_TESTS(T(shares_slices_and_loans_each_count_for_their_part_of_a_card),
          T(stored_days_are_added_up_within_the_period_and_the_namespace),
          T(a_malformed_query_names_its_flag),
          T(a_flood_of_labels_or_namespaces_keeps_the_size_and_the_sum),
          T(names_stay_text_in_a_spreadsheet),
          T(peak_mean_idle_time_and_the_suggestion_follow_from_the_samples),
          T(a_share_that_has_just_started_is_suggested_its_booking),
          T(a_share_stays_idle_over_a_restart_unless_it_worked_meanwhile),
          T(midnight_begins_new_sums_and_keeps_yesterdays),
          T(an_agents_writes_are_bounded_and_a_waking_share_does_not_wait),
          T(the_ledger_knows_an_idle_share_only_while_its_agent_reports))
