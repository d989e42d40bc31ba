/*
 * `kerf ui`: serves a page that shows what `kerf status`, `why` and `usage` report.
 *
 * The reports wait for calls to the cluster by running the event loop, so they cannot be made from
 * inside it. The work is therefore split in two. A timer does what never waits: it polls agents,
 * checks the contact with the cluster, and answers the pages. The command's own loop makes the
 * reports. So a page is told of a cluster that hangs even while a report is stuck on it.
 *
 * While no page is asking, the timer is off and only the watches run.
 */
#include <stdio.h>

#include "cmd/commands.h"
#include "cmd/inspect/report.h"
#include "cmd/ui/contact.h"
#include "cmd/ui/host.h"
#include "cmd/ui/server.h"
#include "core/reservation.h"
#include "inspect/command_line.h"
#include "inspect/follow.h"

#define USUAL_ADDRESS "127.0.0.1:9390"

enum {
    TICK_MS = 1000 / POLLS_A_SECOND,
    WATCHED_MS = 8000,   /* a page that is on screen asks more often than this */
    OUTDATED_MS = 60000, /* measurements are dropped once they are overdue by this long */
    LEASES_MS = 10000,   /* also makes the status anew, for what changes with time alone */
    TABLES_MS = 60000,
    SOURCES_MS = 5000,
};

struct ui_state {
    struct cluster cluster;
    struct ui_server server;
    struct contact contact;
    int64_t lost_at;   /* the last contact, by the wall clock; 0 while in contact */
    int64_t status_at; /* when the status was last made, by that clock too */
    int64_t ticked_at, leases_at, tables_at;
    size_t n_unread_at_start;
    bool is_ready;  /* the cluster has been read */
    bool is_paused; /* the status has not been kept up, and must not be sent as it is */

    /* Of the last status: when it was made, how long that took, and from which changes. */
    int64_t made_at, cost_ms;
    uint64_t ledger_changes, metrics_changes;
};

static bool is_watched(const struct ui_state *ui)
{
    return ui->server.asked_at && now_ms() - ui->server.asked_at < WATCHED_MS;
}

static void note_contact(struct ui_state *ui)
{
    AUTO_FREE char *why = contact_why_lost(&ui->contact);
    json_t *lost = json_null();
    if (why) {
        if (!ui->lost_at)
            ui->lost_at = max64(ui->contact.answered_at, ui->status_at);
        text_make_printable(why);
        lost = json_pack("{ss sI}", "why", why, "since", (json_int_t)ui->lost_at);
    } else if (ui->lost_at) {
        ui->lost_at = ui->leases_at = 0;
    }
    changes_put(&ui->server.changes, "lost", lost);
}

static void tick(void *arg)
{
    struct ui_state *ui = arg;
    if (!ui->is_ready || (!is_watched(ui) && !ui->server.followers)) {
        ui->is_paused = true;
        return;
    }
    timer_set(ui->server.tick, TICK_MS);
    int64_t period_ms = 1000 * poller_period_seconds(&ui->server.poller);
    if (now_ms() - ui->ticked_at > period_ms + OUTDATED_MS)
        poller_forget(&ui->server.poller);
    contact_keep(&ui->contact);
    note_contact(ui);
    /* Each request sets the timer off too, which must not raise the rate of the polls. */
    if (now_ms() - ui->ticked_at >= TICK_MS * 9 / 10) {
        ui->ticked_at = now_ms();
        if (!ui->lost_at)
            poller_run(&ui->server.poller);
    }
    if (!ui->is_paused || ui->lost_at)
        ui_server_publish(&ui->server);
}

static json_t *about_report(const struct ui_state *ui)
{
    const struct cluster *cluster = &ui->cluster;
    json_t *unread = json_array();
    for (size_t i = 0; i < cluster->unread.count; i++)
        json_array_append_new(unread, json_string(cluster->unread.items[i]));
    /* A server's address may have a user and a password in it. */
    const char *server = cluster->kube.config.server, *after_user = strrchr(server, '@');
    if (after_user)
        server = after_user + 1;
    return json_pack("{ss so* ss* so sb sI}", "version", KERF_VERSION, "server",
                     json_string(server), "namespace", ui->server.namespace, "unread", unread,
                     "mayMeasure", !ui->server.poller.is_forbidden, "measuredEverySeconds",
                     (json_int_t)poller_period_seconds(&ui->server.poller));
}

static void make_status(struct ui_state *ui)
{
    struct ui_server *server = &ui->server;
    int64_t start = now_ms();
    ui->ledger_changes = ui->cluster.n_changes;
    ui->metrics_changes = server->poller.n_changes;
    ledger_restore_reservations(&ui->cluster.ledger);
    AUTO_JSON *status =
        status_from_ledger(&ui->cluster, server->namespace, NULL, server->poller.agent_metrics);
    changes_put_status(&server->changes, status);
    changes_put(&server->changes, "about", about_report(ui));
    ui->made_at = now_ms();
    ui->cost_ms = ui->made_at - start;
    ui->status_at = wall_ms();
    ui->is_paused = false;
    ui_server_publish(server);
}

/* A large cluster always changes, so the pause after a status grows with what that cost. */
static bool is_status_due(const struct ui_state *ui)
{
    int64_t pause = now_ms() - ui->made_at;
    if (ui->is_paused || ui->made_at < ui->leases_at)
        return true;
    if (ui->ledger_changes != ui->cluster.n_changes)
        return pause >= max64(TICK_MS, min64(4 * ui->cost_ms, 500));
    return ui->metrics_changes != ui->server.poller.n_changes &&
           pause >= max64(TICK_MS, min64(30 * ui->cost_ms, LEASES_MS));
}

static void keep_status(struct ui_state *ui)
{
    struct cluster *cluster = &ui->cluster;
    if (now_ms() - ui->tables_at >= TABLES_MS) {
        status_read_tables(cluster, ui->server.namespace);
        ui->tables_at = now_ms();
    }
    if (now_ms() - ui->leases_at >= LEASES_MS) {
        /* A list that failed while the cluster was away must not count as forbidden for ever. */
        while (cluster->unread.count > ui->n_unread_at_start)
            free(cluster->unread.items[--cluster->unread.count]);
        cluster_read_leases(cluster);
        ui->leases_at = now_ms();
    }
    /* With Leases that could not be read again, all agents would seem to be away. */
    if (!ui->lost_at && is_status_due(ui))
        make_status(ui);
}

static _Noreturn void serve(struct ui_state *ui)
{
    ui->is_ready = ui->is_paused = true;
    ui->n_unread_at_start = ui->cluster.unread.count;
    ui->leases_at = now_ms();
    ui->status_at = wall_ms();
    timer_set(ui->server.tick, 0);
    for (;;) {
        if (is_watched(ui) && !ui->lost_at)
            keep_status(ui);
        if (ui->server.lookups)
            ui_server_look_up(&ui->server);
        else
            event_base_loop(loop_base(), EVLOOP_ONCE);
    }
}

static void announce(const char *address)
{
    AUTO_FREE char *host = host_without_port(address);
    if (!host || !address_is_loopback(host))
        fputs("kerf ui: whoever can reach this address sees the cluster with your rights\n",
              stderr);
    bool is_any = !host || streq(host, "0.0.0.0") || streq(host, "::");
    if (is_any)
        printf("Serving http://localhost%s/; Ctrl-C ends it\n", strrchr(address, ':'));
    else
        printf("Serving http://%s/; Ctrl-C ends it\n", address);
    fflush(stdout);
}

static int follow_cluster(struct cluster *cluster, const struct cluster_options *options,
                          struct error *err)
{
    cluster->follows_sources = true;
    if (cluster_open(cluster, options, err) < 0)
        return -1;
    if (!cluster_may_watch(cluster, "/api/v1/nodes") || !cluster_may_watch(cluster, "/api/v1/pods"))
        return error_set(err,
                         "you may not watch the cluster's nodes and pods; try kerf status -n NAME");
    cluster_follow_waiting(cluster);
    if (cluster_read(cluster, err) < 0)
        return -1;
    /* A first status without the quotas would show no teams. */
    for (int64_t until = now_ms() + SOURCES_MS;
         watches_unlisted(&cluster->kube) && now_ms() < until;)
        cluster_wait(10);
    return 0;
}

int command_ui(int argc, char **argv, struct error *err)
{
    static struct ui_state ui; /* its watches last as long as the process */
    static struct cluster_options options;
    const char *listen = NULL;
    const struct flag flags[] = {
        {"listen", "IP:PORT", "where to serve the page; by default " USUAL_ADDRESS, &listen, NULL},
        {"host", "NAME", "a further host name to answer to; may be repeated", NULL,
         &ui.server.host_names},
        {0}};
    const struct usage usage = {
        "ui", "Serves a live, read-only page of the cluster's cards, teams, queue and waste.",
        "  kerf ui\n"
        "  kubectl kerf ui --context prod --listen 127.0.0.1:8080\n",
        flags};
    int result = read_arguments(&options, usage, argc, argv, NULL, err);
    if (result)
        return result;
    if (options.output)
        return error_set(err, "--output: the page has one form; see kerf status -o json");
    AUTO_FREE char *address = xstrdup(text_or(listen, USUAL_ADDRESS));
    if (text_starts(address, "localhost:")) {
        free(address);
        address = xprintf("127.0.0.1%s", strchr(listen, ':'));
    }
    ui.server.cluster = ui.server.poller.cluster = ui.contact.cluster = &ui.cluster;
    ui.server.namespace = options.namespace;
    ui.server.tick = timer_new(tick, &ui);
    if (ui_server_start(&ui.server, address, err) < 0)
        return error_wrap(err, "--listen");
    if (follow_cluster(&ui.cluster, &options, err) < 0)
        return -1;
    announce(address);
    serve(&ui);
}
