/*
 * Each round looks at the ledger anew, so a pod that was bound just as its card was cordoned is
 * found too. A pod's `state` goes from "pending" by "evicting" or "blocked" to "leaving", and ends
 * as "evicted" once its booking is gone. "left", "refused" and "failed" are final too.
 */
#include "cmd/drain/run.h"
#include "net/loop.h"

enum {
    ROUND_MS = 100,
    RETRY_MS = 2000,
    SETTLE_MS = 1000, /* for a bind that control began before it saw the cordon */
    AT_ONCE = 16,
    MOST_LISTED = 5,
};

struct drain_call {
    struct drain_run *run;
    json_t *pod; /* an item of run->pods */
};

static bool is_in(const json_t *pod, const char *state)
{
    return streq(json_text_at(pod, "state"), state);
}

/* `why` may be NULL. */
static void set_state(json_t *pod, const char *state, const char *why)
{
    json_object_set_new(pod, "state", json_string(state));
    json_object_del(pod, "why");
    if (why)
        json_object_set_new(pod, "why", json_string(why));
}

static void say_pod(const struct drain_run *run, const json_t *pod, const char *what)
{
    const char *why = json_text_at(pod, "why");
    drain_say(run, "%s%s/%s %s%s%s", json_at(pod, "isClaim") ? "" : "pod/",
              json_text_at(pod, "namespace"), json_text_at(pod, "pod"), what, why ? ": " : "",
              text_or(why, ""));
}

static char *path_of(const json_t *pod, const char *rest)
{
    return xprintf("/api/v1/namespaces/%s/pods/%s%s", json_text_at(pod, "namespace"),
                   json_text_at(pod, "pod"), rest);
}

/* Gives a pod that has just been found its first state. */
static void judge(struct drain_run *run, const char *uid, json_t *pod)
{
    if (json_at(pod, "isClaim")) {
        set_state(pod, "leaving", "no pod uses it, and Kubernetes has yet to release it");
        return;
    }
    AUTO_FREE char *path = path_of(pod, "");
    struct error err;
    int status;
    AUTO_JSON *object = cluster_call(&run->cluster, "GET", path, NULL, &status, &err);
    if (status == 404 || (object && !streq(json_text_at(object, "metadata", "uid"), uid))) {
        set_state(pod, "leaving", NULL);
        return;
    }
    const char *why = err.text;
    enum drain_fate fate = DRAIN_REFUSE;
    if (object)
        fate = drain_judge(object, run->rules, &why);
    static const char *const states[] = {
        [DRAIN_EVICT] = "pending", [DRAIN_LEAVE] = "left", [DRAIN_REFUSE] = "refused"};
    set_state(pod, states[fate], why);
    if (fate != DRAIN_EVICT)
        say_pod(run, pod, fate == DRAIN_LEAVE ? "is left" : "cannot be evicted");
}

/* The details of a refusal name the disruption budget. */
static void add_cause(struct error *why, const struct http_response *response)
{
    struct error ignored;
    AUTO_JSON *status = json_read(buf_text(&response->body), response->body.length, NULL, &ignored);
    const char *cause =
        json_text_at(json_array_get(json_at(status, "details", "causes"), 0), "message");
    if (cause)
        error_write(why, "%s", cause);
    text_make_printable(why->text);
}

static void on_evicted(void *arg, const struct http_response *response)
{
    AUTO_FREE struct drain_call *call = arg;
    struct drain_run *run = call->run;
    json_t *pod = call->pod;
    struct kube_reply reply = kube_judge(&run->cluster.kube, response);
    run->n_evicting--;
    if (!is_in(pod, "evicting"))
        return;
    if (reply.ok || reply.status == 404) {
        set_state(pod, "leaving", NULL);
        return;
    }
    add_cause(&reply.why, response);
    /* 409 is a race for the budget, or a new pod of that name; 401 has had the token read anew. */
    bool may_pass = !reply.status || reply.status == 429 || reply.status == 409 ||
                    reply.status == 401 || reply.status > 500;
    bool is_retried = may_pass && run->dry_run == DRY_RUN_NONE;
    bool is_repeat = streq(json_text_at(pod, "why"), reply.why.text);
    set_state(pod, is_retried ? "blocked" : "failed", reply.why.text);
    json_object_set_new(pod, "retryAt", json_integer(now_ms() + RETRY_MS));
    if (!is_repeat)
        say_pod(run, pod, is_retried ? "cannot be evicted yet" : "cannot be evicted");
}

/* Not by kube_evict(), which would wait out a disruption budget's refusal and say nothing. */
static void evict(struct drain_run *run, const char *uid, json_t *pod)
{
    if (is_in(pod, "pending"))
        drain_say(run, "evicting pod %s/%s", json_text_at(pod, "namespace"),
                  json_text_at(pod, "pod"));
    if (run->dry_run == DRY_RUN_CLIENT) {
        set_state(pod, "leaving", NULL);
        return;
    }
    json_object_set_new(pod, "state", json_string("evicting"));
    json_t *options = json_pack("{s{ss}}", "preconditions", "uid", uid);
    if (run->grace_seconds >= 0)
        json_object_set_new(options, "gracePeriodSeconds", json_integer(run->grace_seconds));
    if (run->dry_run == DRY_RUN_SERVER)
        json_object_set_new(options, "dryRun", json_pack("[s]", "All"));
    AUTO_JSON *eviction =
        json_pack("{ss ss s{sO} so}", "apiVersion", "policy/v1", "kind", "Eviction", "metadata",
                  "name", json_at(pod, "pod"), "deleteOptions", options);
    AUTO_FREE char *path = path_of(pod, "/eviction"), *body = json_write(eviction);
    AUTO_FREE char *url = xprintf("%s%s", run->cluster.kube.config.server, path);
    struct drain_call *call = NEW(drain_call);
    *call = (struct drain_call){run, pod};
    struct http_request request = kube_request(&run->cluster.kube, "POST", url);
    request.content_type = "application/json";
    request.body = body;
    request.done = on_evicted;
    request.arg = call;
    run->n_evicting++;
    http_send(&request);
}

/* Takes in the pods that are new on the cards, and notes those that have gone. */
static void follow_ledger(struct drain_run *run)
{
    const struct node *node = ledger_node(&run->cluster.ledger, run->target.node);
    AUTO_JSON *present = NULL;
    if (node)
        present = pods_on_cards(node, run->cards, !run->target.cards.count);
    const char *uid;
    json_t *pod;
    json_object_foreach (run->pods, uid, pod) {
        /* A shared claim passes to another pod while the first one still runs. */
        if (is_in(pod, "evicted") || json_at(present, uid) ||
            (!json_at(pod, "isClaim") && ledger_pod(&run->cluster.ledger, uid)))
            continue;
        set_state(pod, "evicted", NULL);
        say_pod(run, pod, json_at(pod, "isClaim") ? "released" : "evicted");
    }
    json_object_foreach (present, uid, pod) {
        if (json_at(run->pods, uid))
            continue;
        json_object_set(run->pods, uid, pod);
        judge(run, uid, pod);
    }
}

/* Counts the pods in any of the states of a comma list. Adds the first few to `names`, if given. */
static size_t count_pods(const struct drain_run *run, const char *states, struct buf *names)
{
    AUTO(strings) wanted = {0};
    strings_split(&wanted, states);
    size_t count = 0;
    const char *uid;
    json_t *pod;
    json_object_foreach (run->pods, uid, pod)
        if (strings_has(&wanted, json_text_at(pod, "state")) && count++ < MOST_LISTED && names)
            buf_printf(names, "%s%s/%s", names->length ? ", " : "", json_text_at(pod, "namespace"),
                       json_text_at(pod, "pod"));
    if (names && count > MOST_LISTED)
        buf_printf(names, " and %zu more", count - MOST_LISTED);
    return count;
}

static void evict_due(struct drain_run *run)
{
    const char *uid;
    json_t *pod;
    json_object_foreach (run->pods, uid, pod) {
        bool is_due = is_in(pod, "pending") ||
                      (is_in(pod, "blocked") && now_ms() >= json_int_at(pod, "retryAt"));
        if (is_due && run->n_evicting < AT_ONCE)
            evict(run, uid, pod);
    }
}

int drain_evict(struct drain_run *run, struct error *err)
{
    const char *awaited = "pending, evicting, blocked, leaving";
    int64_t settled_at = min64(now_ms() + SETTLE_MS, run->deadline);
    if (run->dry_run != DRY_RUN_NONE) {
        awaited = "pending, evicting";
        settled_at = 0;
    }
    AUTO(buf) names = {0};
    follow_ledger(run);
    if (count_pods(run, "refused", &names))
        return error_set(err, "no pod was evicted, because of %s", names.data);
    for (;;) {
        evict_due(run);
        if (!count_pods(run, awaited, NULL) && now_ms() >= settled_at)
            break;
        if (now_ms() >= run->deadline && count_pods(run, awaited, &names))
            return error_set(err, "the timeout passed with %s still there", names.data);
        cluster_wait(ROUND_MS);
        follow_ledger(run);
    }
    if (count_pods(run, "refused, failed", &names))
        return error_set(err, "%s could not be evicted", names.data);
    return 0;
}
