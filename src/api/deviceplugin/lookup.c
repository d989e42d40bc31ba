/*
 * An attempt has three steps: read kubelet's checkpoint, list kubelet's pods, and list the API
 * server's pods for the node. The functions below are in the reverse of that order.
 */
#include "api/deviceplugin/lookup_internal.h"

#include <assert.h>

#include "base/file.h"
#include "base/log.h"
#include "core/late_booking.h"
#include "core/names.h"
#include "kube/cached_list.h"
#include "net/loop.h"

enum {
    AMBIGUOUS_MS = 5000, /* for the status of a pod that kubelet rejected to reach the API server */
    AMBIGUOUS_RETRY_MS = 50,
    LATE_BOOKING_MS = 30000, /* enough for another replica of control to take the lead */
    FIRST_RETRY_MS = 20,
    LONGEST_RETRY_MS = 2000,
};

struct target_lookup {
    const struct resource_handler *handler;
    struct kubelet_client *kubelet;
    struct device_counts counts;
    lookup_fn *done;
    void *arg;

    /* Of the present attempt */
    struct kubelet_state state;
    int64_t version; /* the newest resourceVersion among kubelet's pods */

    struct timer *next_attempt;
    int64_t deadline;
    int64_t ambiguous_since; /* when several pods first matched, or 0 */
    int64_t unbooked_since;  /* when the target was first found to await a booking, or 0 */
    int failures;
    unsigned n_overlaps_before; /* the client's count from before this lookup began */
};

static void finish(struct target_lookup *lookup, const struct target *target, struct error *why)
{
    assert(lookup->kubelet->n_lookups > 0);
    lookup->kubelet->n_lookups--;
    lookup->done(lookup->arg, &lookup->state, target, why);
    kubelet_state_done(&lookup->state);
    timer_free(lookup->next_attempt);
    free(lookup->counts.items);
    free(lookup);
}

static void fail_attempt(struct target_lookup *lookup, const char *doing, struct error why)
{
    error_prepend(&why, "%s", doing);
    if (now_ms() >= lookup->deadline) {
        finish(lookup, NULL, &why);
        return;
    }
    log_at(lookup->failures ? LOG_WARN : LOG_DEBUG, "%s; trying again", why.text);
    lookup->failures++;
    timer_set(lookup->next_attempt, backoff_ms(lookup->failures, FIRST_RETRY_MS, LONGEST_RETRY_MS));
}

/*
 * Several pods match if the API server has yet to show that kubelet rejected one, or if kubelet has
 * overwritten its checkpoint with an older one. Returns true if another attempt may settle that.
 */
static bool retry_ambiguous(struct target_lookup *lookup)
{
    const struct kubelet_client *kubelet = lookup->kubelet;
    if (!lookup->ambiguous_since) {
        lookup->ambiguous_since = now_ms();
        if (kubelet->resync)
            kubelet->resync(kubelet->arg);
    }
    if (now_ms() - lookup->ambiguous_since >= AMBIGUOUS_MS)
        return false;
    timer_set(lookup->next_attempt, AMBIGUOUS_RETRY_MS);
    return true;
}

/*
 * A new pod that still lacks its devices is being admitted, so kubelet has a call open for it.
 * Kubelet also calls when it restarts a container that its checkpoint has lost, but that would be a
 * second call. So if no other call has been open, this one is for the new pod.
 */
static bool find_only_new_pod(const struct target_lookup *lookup, struct target *ret)
{
    bool is_only_call = lookup->n_overlaps_before == lookup->kubelet->n_overlaps;
    return is_only_call && target_find_new(&lookup->state, lookup->counts, ret) == 1;
}

/* Ends the lookup, unless control has yet to decide the target's cards: core/late_booking.h. */
static void finish_once_booked(struct target_lookup *lookup, const struct target *target)
{
    struct error why = {0};
    struct pod *pod = target->node_pod->pod;
    if (lookup->handler->has_shares && pod_awaits_late_booking(pod)) {
        if (!lookup->unbooked_since)
            lookup->unbooked_since = now_ms();
        int64_t waited = now_ms() - lookup->unbooked_since;
        if (waited < LATE_BOOKING_MS && now_ms() < lookup->deadline) {
            timer_set(lookup->next_attempt, FIRST_RETRY_MS + waited / 8);
            return;
        }
        pod->fault = xstrdup("kerf's scheduler did not place it, and kerf's control has not booked "
                             "cards for it in time; see `kerf doctor`");
    }
    finish(lookup, target, &why);
}

static void choose_target(struct target_lookup *lookup)
{
    struct target target;
    struct error why = {0};
    size_t n_found = target_find(&lookup->state, lookup->counts, &target);
    if (n_found > 1 && retry_ambiguous(lookup))
        return;
    if (n_found == 1 || (n_found > 1 && find_only_new_pod(lookup, &target))) {
        finish_once_booked(lookup, &target);
        return;
    }
    error_write(&why, "%zu live pods on this node wait for %zu of %s; expected one", n_found,
                lookup->counts.items[0], lookup->handler->resource);
    finish(lookup, NULL, &why);
}

static void add_live_pod(void *arg, json_t *object)
{
    struct target_lookup *lookup = arg;
    const struct resource_handler *handler = lookup->handler;
    struct pod *pod = pod_read(object, lookup->kubelet->settings);
    const char *why_not = json_text_at(object, "metadata", "annotations", POD_BOOKING_REFUSED);
    if (pod && why_not && pod_awaits_late_booking(pod))
        pod->fault = xstrdup(why_not);
    if (!pod || !pod->kind || pod_has_shares(pod) != handler->has_shares)
        pod_free(pod);
    else if (handler->has_shares)
        kubelet_state_add_share_pod(&lookup->state, pod);
    else
        kubelet_state_add_pod(&lookup->state, pod, handler->resource);
}

static void live_pods_listed(void *arg, const struct kube_list_end *end)
{
    struct target_lookup *lookup = arg;
    if (end->reply.status == VERSION_TOO_NEW)
        lookup->kubelet->unreached_version = lookup->version;
    if (end->reply.ok)
        choose_target(lookup);
    else
        fail_attempt(lookup, "listing the node's pods", end->reply.why);
}

/*
 * A list that is no older than kubelet's newest pod has the target and its booking, and lacks every
 * ended pod whose room the target was given. The API server's cache can answer that. The list is
 * read from etcd only if kubelet is ahead of the API server, as it is after a restore of etcd.
 */
static void list_live_pods(struct target_lookup *lookup)
{
    const struct kubelet_client *kubelet = lookup->kubelet;
    AUTO_FREE char *fields = xprintf("spec.nodeName=%s," LIVE_PODS, kubelet->node_name);
    struct kube_query query = {"/api/v1/pods", fields, pod_mask_with_env};
    if (lookup->version && lookup->version != kubelet->unreached_version)
        kube_list_cached(kubelet->kube, &query, lookup->version, add_live_pod, live_pods_listed,
                         lookup);
    else
        kube_list(kubelet->kube, &query, add_live_pod, live_pods_listed, lookup);
}

static void add_known_pod(void *arg, json_t *object)
{
    struct target_lookup *lookup = arg;
    const json_t *metadata = json_at(object, "metadata");
    const char *uid = json_text_at(metadata, "uid");
    if (uid)
        strings_add(&lookup->state.known, uid);

    bool is_from_api = streq(json_text_at(metadata, "annotations", KUBELET_POD_SOURCE), "api");
    const char *text = json_text_at(metadata, "resourceVersion");
    int64_t version;
    if (is_from_api && text && text_to_int(text, 0, INT64_MAX, &version))
        lookup->version = max64(lookup->version, version);
}

static void known_pods_listed(void *arg, const struct kube_list_end *end)
{
    struct target_lookup *lookup = arg;
    kubelet_client_note(lookup->kubelet, &end->reply);
    if (end->reply.ok)
        list_live_pods(lookup);
    else
        fail_attempt(lookup, "asking kubelet for its pods", end->reply.why);
}

static void begin_attempt(void *arg)
{
    struct target_lookup *lookup = arg;
    AUTO_FREE char *folder = path_join(lookup->kubelet->dir, "device-plugins");
    struct checkpoint_filter filter = ONE_RESOURCE(lookup->handler->resource);
    struct error err;
    kubelet_state_done(&lookup->state);
    lookup->version = 0;
    if (checkpoint_read(&lookup->state.checkpoint, folder, filter, &err) < 0)
        fail_attempt(lookup, "reading kubelet's checkpoint", err);
    else
        kubelet_client_list_pods(lookup->kubelet, add_known_pod, known_pods_listed, lookup);
}

void lookup_target(const struct resource_handler *handler, struct device_counts counts,
                   int64_t patience_ms, lookup_fn *done, void *arg)
{
    struct kubelet_client *kubelet = handler->kubelet;
    assert(kubelet && counts.count > 0);
    struct target_lookup *lookup = NEW(target_lookup);
    *lookup = (struct target_lookup){.handler = handler,
                                     .kubelet = kubelet,
                                     .counts = counts,
                                     .done = done,
                                     .arg = arg,
                                     .next_attempt = timer_new(begin_attempt, lookup),
                                     .deadline = now_ms() + patience_ms,
                                     .n_overlaps_before = kubelet->n_overlaps};
    if (kubelet->n_lookups > 0)
        kubelet->n_overlaps++;
    kubelet->n_lookups++;
    timer_set(lookup->next_attempt, 0);
}
