#include "api/deviceplugin/allocate_internal.h"

#include <assert.h>

#include "api/deviceplugin/lookup_internal.h"
#include "api/deviceplugin/messages_internal.h"
#include "base/log.h"
#include "kube/event.h"
#include "net/loop.h"

/* A failed Allocate fails its pod for good, so it waits out an outage. A preference is advice. */
enum { ALLOCATE_PATIENCE_MS = 60000, PREFER_PATIENCE_MS = 2000 };

/*
 * Kubelet admits no other pod while a call waits for room. But it unprepares the claim of a pod
 * that went while it was down only once a minute, and a refusal fails this pod for good.
 */
enum { ROOM_PATIENCE_MS = 75000, ROOM_POLL_MS = 500 };

/* One call of kubelet's that has not been answered yet. */
struct pending_call {
    const struct resource_handler *handler;
    struct grpc_call *grpc;
    const Dp__IdLists *id_lists; /* the request of Allocate */
    const Dp__Choices *choices;  /* the request of GetPreferredAllocation */
    bool is_abandoned;           /* kubelet has hung up */
    int64_t room_deadline;
    struct timer *retry; /* only while it waits for room */
};

static void mark_abandoned(void *arg, UNUSED struct grpc_call *grpc)
{
    struct pending_call *call = arg;
    call->is_abandoned = true;
}

/* Takes `counts.items`. `answer` gets a copy of `call`, which it frees. */
static void find_target_then(lookup_fn *answer, struct pending_call call,
                             struct device_counts counts, int64_t patience_ms)
{
    if (!counts.count) {
        grpc_finish(call.grpc, GRPC_INVALID_ARGUMENT, "no containers");
        return;
    }
    struct pending_call *copy = NEW(pending_call);
    *copy = call;
    grpc_on_gone(call.grpc, mark_abandoned, copy);
    lookup_target(call.handler, counts, patience_ms, answer, copy);
}

/* For a call whose target was not searched for. */
static void refuse_plainly(const struct pending_call *call, const struct error *why)
{
    log_warn("refusing kubelet's call: %s", why->text);
    grpc_finish(call->grpc, GRPC_FAILED_PRECONDITION, why->text);
}

/* Allocate */

/* Adds the edits of each of the call's containers to `reply`. `target` may be NULL. */
static int prepare_containers(const struct pending_call *call, const struct kubelet_state *state,
                              const struct target *target, Dp__Allocation *reply, struct error *err)
{
    const struct resource_handler *handler = call->handler;
    for (size_t i = 0; i < call->id_lists->n_containers; i++) {
        const Dp__Ids *message = call->id_lists->containers[i];
        const struct strings ids = {message->ids, message->n_ids};
        struct prepare_request container = target_describe(state, target, i);
        container.ids = &ids;
        AUTO(container_edits) edits = {0};
        if (handler->prepare(handler->arg, &container, &edits, err) < 0)
            return -1;
        *APPEND(reply->containers, reply->n_containers) = message_from_edits(&edits);
    }
    return 0;
}

/* Ends the call if it succeeds. */
static int reply_to_allocate(const struct pending_call *call, const struct kubelet_state *state,
                             const struct target *target, struct error *err)
{
    Dp__Allocation *reply = grpc_message_new(&dp__allocation__descriptor);
    int result = prepare_containers(call, state, target, reply, err);
    if (result == 0)
        grpc_reply(call->grpc, &reply->base);
    dp__allocation__free_unpacked(reply, NULL);
    return result;
}

static void refuse_allocate(const struct pending_call *call, const struct target *target,
                            struct error *why)
{
    struct kubelet_client *kubelet = call->handler->kubelet;
    if (target) {
        const struct pod *pod = target->node_pod->pod;
        error_prepend(why, "pod %s cannot have cards", pod->name);
        event_raise(kubelet->kube, (struct object_ref){"Pod", pod->namespace, pod->name, pod->uid},
                    true, "AllocateFailed", "%s", why->text);
    } else {
        log_warn("refusing an allocation: %s", why->text);
    }
    AUTO_FREE char *text = xprintf("kerf: %s", why->text);
    kubelet->n_refused++;
    grpc_finish(call->grpc, GRPC_FAILED_PRECONDITION, text);
}

static lookup_fn answer_allocate;

static void find_target_to_allocate(struct pending_call call)
{
    struct device_counts counts = {0};
    for (size_t i = 0; i < call.id_lists->n_containers; i++)
        *APPEND(counts.items, counts.count) = call.id_lists->containers[i]->n_ids;
    find_target_then(answer_allocate, call, counts, ALLOCATE_PATIENCE_MS);
}

static void retry_allocate(void *arg)
{
    AUTO_FREE struct pending_call *call = arg;
    timer_free(MOVE(call->retry));
    find_target_to_allocate(*call);
}

static bool must_wait(const struct pending_call *call, const struct kubelet_state *state,
                      const struct target *target)
{
    const struct resource_handler *handler = call->handler;
    if (!target || !handler->must_wait || now_ms() >= call->room_deadline)
        return false;
    struct prepare_request container = target_describe(state, target, 0);
    return handler->must_wait(handler->arg, &container);
}

static void answer_allocate(void *arg, const struct kubelet_state *state,
                            const struct target *target, struct error *why)
{
    AUTO_FREE struct pending_call *call = arg;
    const struct resource_handler *handler = call->handler;
    if (call->is_abandoned) { /* kubelet died, so `state` is that of the next kubelet */
        grpc_finish(call->grpc, GRPC_OK, NULL);
        return;
    }
    if (must_wait(call, state, target)) {
        call->retry = timer_new(retry_allocate, call);
        timer_set(MOVE(call)->retry, ROOM_POLL_MS);
        return;
    }
    size_t n_containers = call->id_lists->n_containers; /* the request ends with the call */
    bool may_prepare = target || handler->allows_unknown;
    if (!may_prepare || reply_to_allocate(call, state, target, why) < 0) {
        refuse_allocate(call, target, why);
        return;
    }
    handler->kubelet->n_prepared += n_containers;
    if (target)
        log_info("pod %s/%s: container %s has its cards", target->node_pod->pod->namespace,
                 target->node_pod->pod->name, target->request->container);
}

void allocate_serve(const struct resource_handler *handler, struct grpc_call *call,
                    const Dp__IdLists *request)
{
    struct pending_call pending = {handler, call, .id_lists = request,
                                   .room_deadline = now_ms() + ROOM_PATIENCE_MS};
    if (!handler->kubelet) {
        struct error err;
        if (reply_to_allocate(&pending, &(struct kubelet_state){0}, NULL, &err) < 0)
            refuse_plainly(&pending, &err);
        return;
    }
    find_target_to_allocate(pending);
}

/* GetPreferredAllocation */

static void add_missing(struct strings *list, char *const *ids, size_t n_ids)
{
    for (size_t i = 0; i < n_ids; i++)
        if (!strings_has(list, ids[i]))
            strings_add(list, ids[i]);
}

static int choose_ids(const struct resource_handler *handler, const struct kubelet_state *state,
                      const struct preference_request *request, struct strings *chosen,
                      struct error *err)
{
    /* An error would fail the pod, so for an unknown container kubelet is left to choose. */
    if (handler->kubelet && !request->container->pod)
        return 0;
    if (handler->prefer)
        return handler->prefer(handler->arg, request, chosen, err);
    target_prefer_booked(&state->checkpoint, request->container, request->available,
                         (size_t)request->wanted, chosen);
    return 0;
}

/* Adds the preferred IDs of each of the call's containers to `reply`. `target` may be NULL. */
static int choose_for_containers(const struct pending_call *call, const struct kubelet_state *state,
                                 const struct target *target, Dp__IdLists *reply, struct error *err)
{
    AUTO(strings) taken = {0}; /* by the containers before, if all are known to be of one pod */
    for (size_t i = 0; i < call->choices->n_containers; i++) {
        const Dp__Choice *message = call->choices->containers[i];
        AUTO(strings) available = {0};
        for (size_t a = 0; a < message->n_available; a++)
            if (!strings_has(&taken, message->available[a]))
                strings_add(&available, message->available[a]);

        struct prepare_request container = target_describe(state, target, i);
        struct preference_request request = {&container, &available, message->size};
        AUTO(strings) chosen = {0};
        add_missing(&chosen, message->required, message->n_required);
        if (choose_ids(call->handler, state, &request, &chosen, err) < 0)
            return -1;
        if (target)
            add_missing(&taken, chosen.items, chosen.count);
        *APPEND(reply->containers, reply->n_containers) = message_from_ids(&chosen);
    }
    return 0;
}

static void reply_to_preference(const struct pending_call *call, const struct kubelet_state *state,
                                const struct target *target)
{
    Dp__IdLists *reply = grpc_message_new(&dp__id_lists__descriptor);
    struct error err;
    if (choose_for_containers(call, state, target, reply, &err) < 0)
        refuse_plainly(call, &err);
    else
        grpc_reply(call->grpc, &reply->base);
    dp__id_lists__free_unpacked(reply, NULL);
}

static void answer_preference(void *arg, const struct kubelet_state *state,
                              const struct target *target, UNUSED struct error *why)
{
    AUTO_FREE struct pending_call *call = arg;
    reply_to_preference(call, state, target);
}

void allocate_serve_preference(const struct resource_handler *handler, struct grpc_call *call,
                               const Dp__Choices *request)
{
    assert(handler_has_preference(handler));
    struct pending_call pending = {handler, call, .choices = request};
    if (!handler->kubelet) {
        reply_to_preference(&pending, &(struct kubelet_state){0}, NULL);
        return;
    }
    struct device_counts counts = {0};
    for (size_t i = 0; i < request->n_containers; i++)
        *APPEND(counts.items, counts.count) = (size_t)request->containers[i]->size;
    find_target_then(answer_preference, pending, counts, PREFER_PATIENCE_MS);
}
