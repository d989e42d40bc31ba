#include "cmd/inspect.h"

#include <stdio.h>

#include "cmd/inspect/probe.h"
#include "cmd/inspect/report.h"
#include "inspect/command_line.h"
#include "inspect/query.h"

enum { WATCH_MS = 2000, LEASES_EVERY = 5, QUERY_EVERY_MS = 5000 };

/* Static, since its watches last as long as the process. */
static struct cluster cluster;
static struct cluster_options options;

/* While the API server is out of reach, a report would be stale and show every agent as away. */
static void wait_for_cluster(void)
{
    for (bool lost = false;; lost = true, cluster_wait(WATCH_MS)) {
        struct error err;
        AUTO_JSON *node = cluster_call(&cluster, "GET", "/api/v1/nodes?limit=1", NULL, NULL, &err);
        if (node && lost)
            fputs("kerf status: the cluster answers again\n", stderr);
        if (node)
            return;
        if (!lost)
            fprintf(stderr, "kerf status: this is out of date: %s; trying again\n", err.text);
    }
}

/* Shows the status whenever it changes. Returns only on failure. */
static int watch_status(const char *node, struct error *err)
{
    if (cluster_check_watch(&cluster, "nodes", err) < 0 ||
        cluster_check_watch(&cluster, "pods", err) < 0)
        return -1;
    AUTO_JSON *shown = NULL;
    for (unsigned n_reports = 1;; n_reports++) {
        json_t *report = status_report(&cluster, options.namespace, node);
        bool has_changed = !json_equal(report, shown);
        json_decref(shown);
        shown = report;
        if (has_changed && show_report(&options, json_incref(report), status_print, true, err) < 0)
            return -1;
        cluster_wait(WATCH_MS);
        if (n_reports % LEASES_EVERY == 0) {
            wait_for_cluster();
            cluster_read_leases(&cluster);
        }
    }
}

/* For a user who may not read the cluster. `err` has the failure of cluster_read(). */
static int show_confined_status(const char *node, bool watching, struct error *err)
{
    const char *namespace = query_namespace(&cluster, &options, err);
    if (!namespace)
        return -1;
    AUTO_JSON *shown = NULL;
    for (bool lost = false;; cluster_wait(QUERY_EVERY_MS)) {
        AUTO_JSON *report = query_control(
            &cluster, namespace, json_pack("{ss ss*}", "command", "status", "node", node), err);
        if (!report && !shown)
            return -1;
        if (!report && !lost)
            fprintf(stderr, "kerf status: this is out of date: %s; trying again\n", err->text);
        bool is_due = report && (lost || !json_equal(report, shown));
        lost = !report;
        if (!is_due)
            continue;
        json_decref(shown);
        shown = json_incref(report);
        if (show_report(&options, json_incref(report), status_print, watching, err) < 0)
            return -1;
        if (!watching)
            return 0;
    }
}

int command_status(int argc, char **argv, struct error *err)
{
    const char *node = NULL, *watch = NULL;
    const struct flag flags[] = {
        {"watch", NULL, "show it again whenever it changes; also -w", &watch, NULL},
        {"w", NULL, NULL, &watch, NULL},
        {0}};
    const struct usage usage = {
        "status [NODE]",
        "Shows each node's cards, what is booked and used of them, and by which pods.",
        "  kerf status\n"
        "  kerf status gpu-7 --watch\n"
        "  kubectl kerf status --context prod -o json\n",
        flags};
    int result = read_arguments(&options, usage, argc, argv, &node, err);
    if (result)
        return result;
    if (cluster_open(&cluster, &options, err) < 0)
        return -1;
    if (cluster_read(&cluster, err) < 0)
        return show_confined_status(node, text_is_true(watch), err);
    if (node && !json_at(cluster.nodes, node))
        return error_set(err, "there is no node \"%.253s\"", node);
    if (text_is_true(watch))
        return watch_status(node, err);
    return show_report(&options, status_report(&cluster, options.namespace, node), status_print,
                       false, err);
}

int command_doctor(int argc, char **argv, struct error *err)
{
    const char *node = NULL;
    const struct flag flags[] = {
        {"probe", "NODE", "also run one small share there, and try its limit", &node, NULL}, {0}};
    const struct usage usage = {
        "doctor",
        "Checks the cluster, and gives a remedy for each problem. Only --probe changes anything.",
        "  kerf doctor\n"
        "  kerf doctor --probe gpu-7\n"
        "  kerf doctor --context prod -o json\n",
        flags};
    int result = read_arguments(&options, usage, argc, argv, NULL, err);
    if (result)
        return result;
    if (cluster_open(&cluster, &options, err) < 0 || cluster_read(&cluster, err) < 0)
        return -1;
    if (node && !json_at(cluster.nodes, node))
        return error_set(err, "--probe: there is no node \"%.253s\"", node);
    if (node && !cluster.own_namespace)
        return error_set(
            err, "--probe: the Deployment kerf-control was not found, or may not be listed");
    json_t *report = doctor_report(&cluster);
    if (node)
        probe_node(&cluster, node, report);
    int problems = 0;
    for_each_json (finding, report)
        if (streq(json_text_at(finding, "result"), "problem"))
            problems++;
    if (show_report(&options, report, doctor_print, false, err) < 0)
        return -1;
    if (problems)
        return error_set(err, "%d problem%s", problems, problems == 1 ? "" : "s");
    return 0;
}
