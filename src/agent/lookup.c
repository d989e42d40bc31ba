#include "agent/lookup.h"

#include <inttypes.h>

#include "agent/checkpoint.h"
#include "base/file.h"
#include "base/log.h"
#include "kube/event.h"
#include "model/names.h"
#include "net/loop.h"

/* For a rejected pod's status to reach the API server. */
enum { AMBIGUOUS_MS = 5000 };

struct lookup {
    struct kubelet *kubelet;
    const char *resource;
    size_t *counts, n_counts;
    struct admission admission;

    struct timer *timer;
    int64_t deadline, ambiguous_since;
    int failures;
    unsigned overlaps; /* kubelet's count before this one began */
    lookup_fn *done;
    void *arg;
};

/* Kubelet's own certificate has the node's name; one signed by the cluster may have only its IP. */
static bool kubelet_by_name = true;

static const struct json_shape uid_shape[] = {SHAPE("metadata", KEEP("uid")), {0}};

static void finish(struct lookup *lookup, const struct caller *caller, struct error *why)
{
    lookup->kubelet->open--;
    lookup->done(lookup->arg, &lookup->admission, caller, why);
    admission_done(&lookup->admission);
    timer_free(lookup->timer);
    free(lookup->counts);
    free(lookup);
}

static void fail(struct lookup *lookup, const char *doing, struct error why)
{
    error_prepend(&why, "%s", doing);
    if (now_ms() >= lookup->deadline) {
        finish(lookup, NULL, &why);
        return;
    }
    log_at(lookup->failures ? LOG_WARN : LOG_DEBUG, "%s; trying again", why.text);
    timer_set(lookup->timer, backoff_ms(++lookup->failures, 20, 2000));
}

static void on_live_pod(void *arg, json_t *object)
{
    struct lookup *lookup = arg;
    const struct settings *settings = lookup->kubelet->settings;
    struct pod *pod = pod_read(object, settings);
    struct admission *admission = &lookup->admission;
    bool is_unit = !streq(lookup->resource, settings->resources[RESOURCE_COUNT]);
    if (!pod || !(is_unit ? pod->n_units : pod->n_requests)) {
        pod_free(pod);
        return;
    }
    *APPEND(admission->pods, admission->n_pods) = pod;
    if (!is_unit)
        return;
    struct grants *booking = APPEND(admission->bookings, admission->n_bookings);
    for (size_t i = 0; i < pod->grants.count; i++)
        grants_add(booking, pod->grants.items[i]);
    admit_narrow(pod, lookup->resource);
}

static void on_live_pods(void *arg, const struct kube_list_end *end)
{
    struct lookup *lookup = arg;
    if (!end->reply.ok) {
        fail(lookup, "listing the node's pods", end->reply.why);
        return;
    }
    struct caller caller;
    struct error why = {0};
    size_t found = admit_find(&lookup->admission, lookup->counts, lookup->n_counts, &caller);
    if (found > 1 && !lookup->ambiguous_since) {
        lookup->ambiguous_since = now_ms();
        if (lookup->kubelet->prod)
            lookup->kubelet->prod(lookup->kubelet->arg);
    }
    if (found > 1 && now_ms() - lookup->ambiguous_since < AMBIGUOUS_MS) {
        timer_set(lookup->timer, 50);
        return;
    }
    /*
     * A new pod that still waits is being admitted, so it has a call open. Kubelet also calls when
     * it restarts a container that its checkpoint has lost, but that would be a second call.
     */
    if (found > 1 && lookup->overlaps == lookup->kubelet->overlaps &&
        admit_find_new(&lookup->admission, lookup->counts, lookup->n_counts, &caller) == 1)
        found = 1;
    if (found != 1)
        error_write(&why, "%zu live pods on this node wait for %zu of %s; expected one", found,
                    lookup->counts[0], lookup->resource);
    finish(lookup, found == 1 ? &caller : NULL, &why);
}

static void on_known_pod(void *arg, json_t *object)
{
    struct lookup *lookup = arg;
    const char *uid = json_text_at(object, "metadata", "uid");
    if (uid)
        strings_add(&lookup->admission.known, uid);
}

static void note_kubelet(struct kubelet *kubelet, const struct kube_reply *reply)
{
    /* A kubelet that restarts fails a few tries too. */
    enum { TRIES_BEFORE_EVENT = 10 };
    struct subject node = {"Node", NULL, kubelet->node_name,
                           json_text_at(kubelet->node->object, "metadata", "uid")};
    kubelet->failures = reply->ok ? 0 : kubelet->failures + 1;
    kubelet->trouble = reply->why;
    if (!reply->ok) {
        kubelet_by_name ^= !reply->status;
        error_prepend(&kubelet->trouble, "cannot read kubelet's /pods");
        timer_set(kubelet->check, backoff_ms(kubelet->failures, 20, 5000));
    }
    if (kubelet->failures == TRIES_BEFORE_EVENT)
        event_raise(kubelet->kube, node, true, "KubeletUnreadable",
                    "no GPU pod is placed here: %s. The agent must reach kubelet's port, and trust "
                    "its certificate (--kubelet-ca)",
                    kubelet->trouble.text);
    if (kubelet->changed)
        kubelet->changed(kubelet->arg);
}

static void on_known_pods(void *arg, const struct kube_list_end *end)
{
    struct lookup *lookup = arg;
    note_kubelet(lookup->kubelet, &end->reply);
    if (!end->reply.ok) {
        fail(lookup, "asking kubelet for its pods", end->reply.why);
        return;
    }

    AUTO_FREE char *fields = xprintf("spec.nodeName=%s," LIVE_PODS, lookup->kubelet->node_name);
    struct kube_query query = {"/api/v1/pods", fields, pod_shape_with_env};
    kube_list(lookup->kubelet->kube, &query, on_live_pod, on_live_pods, lookup);
}

static const char *node_address(const json_t *node, const char *type)
{
    for_each_json (address, json_at(node, "status", "addresses"))
        if (streq(json_text_at(address, "type"), type))
            return json_text_at(address, "address");
    return NULL;
}

/* The cluster's authority, and kubelet's certificate if it signed that itself. */
static char *kubelet_authorities(const struct kubelet *kubelet, bool *ret_has_own)
{
    struct buf pem = {0};
    struct error err;
    AUTO_FREE char *usual = path_join(kubelet->dir, "pki/kubelet.crt");
    const char *given = kubelet->ca;
    buf_printf(&pem, "%s\n", kubelet->kube->config.tls.ca ? kubelet->kube->config.tls.ca : "");
    *ret_has_own = file_read(given ? given : usual, 1 << 20, &pem, &err) == 0;
    if (!*ret_has_own && given)
        log_warn("--kubelet-ca: %s", err.text);
    return buf_take(&pem);
}

static void ask_kubelet(struct kubelet *kubelet, json_item_fn *item, kube_list_fn *done, void *arg)
{
    const json_t *node = kubelet->node->object;
    const char *name = node_address(node, "Hostname"), *ip = node_address(node, "InternalIP");
    name = name ? name : kubelet->node_name;
    int64_t number = json_int_at(node, "status", "daemonEndpoints", "kubeletEndpoint", "Port");
    AUTO_FREE char *port = xprintf("%" PRId64, number ? number : 10250);
    AUTO_FREE char *dialled = host_and_port(ip ? ip : name, port);
    AUTO_FREE char *named = host_and_port(name, port);
    AUTO_FREE char *url = xprintf("https://%s/pods", kubelet_by_name ? named : dialled);
    struct http_request request = kube_request(kubelet->kube, "GET", url);
    struct http_tls tls = *request.tls;
    /* Kubelet signs its own for one year, and never renews it. */
    AUTO_FREE char *authorities = kubelet_authorities(kubelet, &tls.ignore_dates);
    tls.ca = authorities;
    request.tls = &tls;
    request.connect_to = dialled;
    request.proxy = "";
    kube_list_from(kubelet->kube, request, uid_shape, item, done, arg);
}

static void skip_pod(UNUSED void *kubelet, UNUSED json_t *object)
{
}

static void on_checked(void *kubelet, const struct kube_list_end *end)
{
    note_kubelet(kubelet, &end->reply);
}

static void check_kubelet(void *arg)
{
    struct kubelet *kubelet = arg;
    if (kubelet->node->object)
        ask_kubelet(kubelet, skip_pod, on_checked, kubelet);
    else
        timer_set(kubelet->check, 20);
}

void lookup_start(struct kubelet *kubelet)
{
    if (kubelet->check)
        return;
    error_write(&kubelet->trouble, "waiting for kubelet");
    kubelet->check = timer_new(check_kubelet, kubelet);
    check_kubelet(kubelet);
}

static void attempt(void *arg)
{
    struct lookup *lookup = arg;
    AUTO_FREE char *folder = path_join(lookup->kubelet->dir, "device-plugins");
    struct error err;
    admission_done(&lookup->admission);
    if (checkpoint_read(&lookup->admission, folder, lookup->resource, &err) < 0)
        fail(lookup, "reading kubelet's checkpoint", err);
    else
        ask_kubelet(lookup->kubelet, on_known_pod, on_known_pods, lookup);
}

void lookup_caller(struct kubelet *kubelet, const char *resource, const size_t *counts,
                   size_t n_counts, int64_t patience_ms, lookup_fn *done, void *arg)
{
    struct lookup *lookup = NEW(lookup);
    *lookup = (struct lookup){.kubelet = kubelet,
                              .resource = resource,
                              .counts = xcalloc(n_counts, sizeof *counts),
                              .n_counts = n_counts,
                              .timer = timer_new(attempt, lookup),
                              .deadline = now_ms() + patience_ms,
                              .overlaps = kubelet->overlaps,
                              .done = done,
                              .arg = arg};
    kubelet->overlaps += kubelet->open++ > 0;
    memcpy(lookup->counts, counts, n_counts * sizeof *counts);
    timer_set(lookup->timer, 0);
}
