#include "cmd/drain.h"

#include "base/duration.h"
#include "cmd/drain/run.h"
#include "inspect/command_line.h"
#include "inspect/follow.h"

enum { LIST_PATIENCE_MS = 60000 };

#define DRY_RUN_HELP "change nothing; with --dry-run=server the API server checks each write"

/* Static, since its watches last as long as the process. */
static struct drain_run run;

static int read_dry_run(const char *word, struct error *err)
{
    if (streq(word, "true") || streq(word, "client"))
        run.dry_run = DRY_RUN_CLIENT;
    else if (streq(word, "server"))
        run.dry_run = DRY_RUN_SERVER;
    else if (!streq(word, "false") && !streq(word, "none"))
        return error_set(err, "--dry-run=%.64s: write none, client or server", text_or(word, ""));
    return 0;
}

/* Reads the command line, with --dry-run added to its flags. Returns 1 after printing the help. */
static int read_target(struct usage usage, int argc, char **argv, struct error *err)
{
    const char *operand = NULL, *dry_run = "none";
    AUTO_FREE struct flag *flags = NULL;
    flags_add(&flags, usage.flags);
    flags_add(&flags,
              (const struct flag[]){{"dry-run", "[=WORD]", DRY_RUN_HELP, &dry_run, NULL}, {0}});
    usage.flags = flags;
    run.options.is_of_no_namespace = true;
    int result = read_arguments(&run.options, usage, argc, argv, &operand, err);
    if (result)
        return result;
    if (read_dry_run(dry_run, err) < 0)
        return -1;
    if (!operand)
        return error_set(err, "name a node, or a card as NODE:INDEX");
    /* Whoever gives it expects other namespaces' pods to stay. */
    if (run.options.namespace)
        return error_set(err, "--namespace: a card belongs to no namespace");
    return drain_target_parse(&run.target, operand, err);
}

static int show_json(struct error *err)
{
    if (!streq(run.options.output, "json"))
        return 0;
    json_t *pods = json_array(), *pod;
    const char *uid;
    json_object_foreach (run.pods, uid, pod) {
        json_object_del(pod, "retryAt");
        json_array_append(pods, pod);
    }
    return show_report(&run.options,
                       json_pack("{ss sO sb so}", "node", run.target.node, "cards", run.cards,
                                 "dryRun", run.dry_run != DRY_RUN_NONE, "pods", pods),
                       NULL, false, err);
}

static int set_cordon(struct usage usage, bool is_cordoned, int argc, char **argv,
                      struct error *err)
{
    int result = read_target(usage, argc, argv, err);
    if (result)
        return result;
    if (cluster_open(&run.cluster, &run.options, err) < 0 ||
        drain_set_cordon(&run, is_cordoned, err) < 0)
        return -1;
    return show_json(err);
}

int command_cordon(int argc, char **argv, struct error *err)
{
    const struct usage usage = {"cordon NODE[:INDEX]",
                                "Keeps new pods off a card, or off all of a node's cards.",
                                "  kerf cordon gpu-7:3\n"
                                "  kerf cordon gpu-7:0,1\n",
                                NULL};
    return set_cordon(usage, true, argc, argv, err);
}

int command_uncordon(int argc, char **argv, struct error *err)
{
    const struct usage usage = {"uncordon NODE[:INDEX]",
                                "Lets a card, or all of a node's cards, take new pods again.",
                                "  kerf uncordon gpu-7:3\n"
                                "  kerf uncordon gpu-7\n",
                                NULL};
    return set_cordon(usage, false, argc, argv, err);
}

static int read_times(const char *timeout, const char *grace, struct error *err)
{
    int32_t seconds = 0;
    if (timeout && !streq(timeout, "0") && !duration_parse(timeout, &seconds))
        return error_set(err, "--timeout: \"%.64s\" is no duration, such as 90s or 5m", timeout);
    run.deadline = FOREVER;
    if (timeout && strpbrk(timeout, "123456789")) /* less than a second is still a limit */
        run.deadline = now_ms() + max64(seconds, 1) * 1000;
    run.grace_seconds = -1;
    if (grace && !text_to_int(grace, INT32_MIN, INT32_MAX, &run.grace_seconds))
        return error_set(err, "--grace-period: \"%.64s\" is no number of seconds", grace);
    return 0;
}

/* The rights are checked first, so that no card is cordoned by a drain that cannot go on. */
static int cordon_and_evict(struct error *err)
{
    struct cluster *cluster = &run.cluster;
    cluster->follows_sources = true;
    if (cluster_open(cluster, &run.options, err) < 0 || cluster_read(cluster, err) < 0)
        return -1;
    if (strings_has(&cluster->unread, "deployments") ||
        strings_has(&cluster->unread, "resourceclaims"))
        return error_set(err, "you cannot read the cluster's deployments or resourceclaims, so "
                              "pods with claims could be missed");
    if (!cluster_may_watch(cluster, "/api/v1/pods"))
        return error_set(err, "you may not watch the cluster's pods");
    for (int64_t start = now_ms(); watches_unlisted(&cluster->kube); cluster_wait(10))
        if (now_ms() - start > LIST_PATIENCE_MS)
            return error_set(err, "the cluster's claims and quotas could not be read in a minute");
    if (drain_set_cordon(&run, true, err) < 0)
        return -1;
    run.pods = json_object();
    struct error failure;
    bool is_drained = drain_evict(&run, &failure) == 0;
    if (show_json(err) < 0)
        return -1;
    if (!is_drained)
        return error_set(err, "%.400s%s", failure.text,
                         run.dry_run == DRY_RUN_NONE ? "; the cards stay cordoned" : "");
    for_each_json (card, run.cards)
        drain_say(&run, "card/%s:%d drained", run.target.node, (int)json_int_at(card, "index"));
    return 0;
}

int command_drain(int argc, char **argv, struct error *err)
{
    const char *force = NULL, *daemon_sets = NULL, *empty_dirs = NULL;
    const char *timeout = NULL, *grace = NULL;
    const struct flag flags[] = {
        {"force", NULL, "also evict pods that no controller would replace", &force, NULL},
        {"ignore-daemonsets", NULL, "leave DaemonSets' pods on the cards", &daemon_sets, NULL},
        {"delete-emptydir-data", NULL, "also evict pods that have an emptyDir", &empty_dirs, NULL},
        {"grace-period", "SECONDS", "in place of each pod's own", &grace, NULL},
        {"timeout", "DURATION", "give up after so long, such as 5m; by default never", &timeout,
         NULL},
        {0}};
    const struct usage usage = {
        "drain NODE[:INDEX]",
        "Cordons a card, or all of a node's cards, and evicts their pods as disruption budgets\n"
        "allow. The node's other pods stay.",
        "  kerf drain gpu-7:3 --dry-run\n"
        "  kerf drain gpu-7 --timeout 10m\n",
        flags};
    int result = read_target(usage, argc, argv, err);
    if (result)
        return result;
    run.rules = (struct drain_rules){text_is_true(force), text_is_true(daemon_sets),
                                     text_is_true(empty_dirs)};
    if (read_times(timeout, grace, err) < 0)
        return -1;
    return cordon_and_evict(err);
}
