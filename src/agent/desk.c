#include "agent/desk.h"

#include "agent/checkpoint.h"
#include "base/file.h"
#include "base/log.h"
#include "kube/event.h"

/* A failed Allocate fails its pod for good, so it waits out an outage. A preference is advice. */
enum { ALLOCATE_PATIENCE_MS = 60000, PREFER_PATIENCE_MS = 2000 };

struct question {
    const struct desk *desk;
    struct grpc_call *call;
    const Dp__IdLists *lists;
    const Dp__Choices *choices;
    size_t n_containers;
    bool abandoned;
};

static void refuse(const struct desk *desk, struct grpc_call *call, const struct error *why)
{
    AUTO_FREE char *text = xprintf("kerf: %s", why->text);
    desk->kubelet->refused++;
    grpc_finish(call, GRPC_FAILED_PRECONDITION, text);
}

static void abandon(void *arg, UNUSED struct grpc_call *call)
{
    struct question *question = arg;
    question->abandoned = true;
}

static void ask(struct question question, const size_t *counts, lookup_fn *answer)
{
    if (!question.n_containers) {
        grpc_finish(question.call, GRPC_INVALID_ARGUMENT, "no containers");
        return;
    }
    struct question *copy = NEW(question);
    *copy = question;
    grpc_on_gone(copy->call, abandon, copy);
    lookup_caller(copy->desk->kubelet, copy->desk->resource, counts, copy->n_containers,
                  copy->choices ? PREFER_PATIENCE_MS : ALLOCATE_PATIENCE_MS, answer, copy);
}

static void answer_allocate(void *arg, const struct admission *admission,
                            const struct caller *caller, struct error *why)
{
    AUTO_FREE struct question *question = arg;
    const struct desk *desk = question->desk;
    if (question->abandoned) { /* kubelet died, and what was read is about its successor */
        grpc_finish(question->call, GRPC_OK, NULL);
        return;
    }
    const struct pod *pod = caller ? caller->pod : NULL;
    Dp__Allocation *reply = message_new(&dp__allocation__descriptor);
    int result = pod || desk->serves_strangers ? 0 : -1;
    for (size_t i = 0; i < question->n_containers && result == 0; i++) {
        Dp__Edits *edits = message_new(&dp__edits__descriptor);
        *APPEND(reply->containers, reply->n_containers) = edits;
        struct caller one = {pod, pod ? &caller->request[i] : NULL};
        result = desk->grant(desk->arg, admission, pod ? &one : NULL,
                             question->lists->containers[i], edits, why);
    }
    if (result == 0) {
        if (pod)
            log_info("pod %s/%s: container %s has its cards", pod->namespace, pod->name,
                     caller->request->container);
        desk->kubelet->granted += question->n_containers;
        grpc_reply(question->call, &reply->base);
    } else if (pod) {
        error_prepend(why, "pod %s cannot have cards", pod->name);
        event_raise(desk->kubelet->kube,
                    (struct subject){"Pod", pod->namespace, pod->name, pod->uid}, true,
                    "AllocateFailed", "%s", why->text);
        refuse(desk, question->call, why);
    } else {
        log_warn("refusing an allocation: %s", why->text);
        refuse(desk, question->call, why);
    }
    dp__allocation__free_unpacked(reply, NULL);
}

static void allocate(void *desk, struct grpc_call *call, const Dp__IdLists *request)
{
    AUTO_FREE size_t *counts = xcalloc(request->n_containers, sizeof *counts);
    for (size_t i = 0; i < request->n_containers; i++)
        counts[i] = request->containers[i]->n_ids;
    ask((struct question){desk, call, .lists = request, .n_containers = request->n_containers},
        counts, answer_allocate);
}

/* An error here would fail the pod, so without a caller kubelet is left to choose. */
static void answer_prefer(void *arg, const struct admission *admission, const struct caller *caller,
                          UNUSED struct error *why)
{
    AUTO_FREE struct question *question = arg;
    const struct desk *desk = question->desk;
    Dp__IdLists *reply = message_new(&dp__id_lists__descriptor);
    struct strings taken = {0};
    for (size_t i = 0; i < question->n_containers; i++) {
        const Dp__Choice *choice = question->choices->containers[i];
        struct strings chosen = {0};
        AUTO(strings) available = {0};
        for (size_t r = 0; r < choice->n_required; r++)
            strings_add(&chosen, choice->required[r]);
        for (size_t a = 0; a < choice->n_available; a++)
            if (!strings_has(&taken, choice->available[a]))
                strings_add(&available, choice->available[a]);
        struct caller one =
            caller ? (struct caller){caller->pod, &caller->request[i]} : (struct caller){0};
        if (caller && desk->steer)
            desk->steer(desk->arg, admission, &one, &available, (size_t)choice->size, &chosen);
        else if (caller)
            admit_prefer(admission, &one, &available, (size_t)choice->size, &chosen);
        for (size_t c = 0; c < chosen.count; c++)
            strings_add(&taken, chosen.items[c]);
        Dp__Ids *ids = message_new(&dp__ids__descriptor);
        ids->ids = chosen.items;
        ids->n_ids = chosen.count;
        *APPEND(reply->containers, reply->n_containers) = ids;
    }
    strings_done(&taken);
    grpc_reply(question->call, &reply->base);
    dp__id_lists__free_unpacked(reply, NULL);
}

static void prefer(void *desk, struct grpc_call *call, const Dp__Choices *request)
{
    AUTO_FREE size_t *counts = xcalloc(request->n_containers, sizeof *counts);
    for (size_t i = 0; i < request->n_containers; i++)
        counts[i] = (size_t)request->containers[i]->size;
    ask((struct question){desk, call, .choices = request, .n_containers = request->n_containers},
        counts, answer_prefer);
}

static void pre_start(void *arg, struct grpc_call *call, const Dp__Ids *request)
{
    static const Dp__Empty empty = DP__EMPTY__INIT;
    const struct desk *desk = arg;
    AUTO(admission) admission = {0};
    struct error err;
    AUTO_FREE char *folder = path_join(desk->kubelet->dir, "device-plugins");
    if (checkpoint_read(&admission, folder, desk->resource, &err) == 0 &&
        admit_verify(&admission, request->ids, request->n_ids, &err) == 0) {
        grpc_reply(call, &empty.base);
        return;
    }
    log_warn("keeping a container from starting: %s", err.text);
    refuse(desk, call, &err);
}

static void link_changed(void *arg)
{
    const struct desk *desk = arg;
    if (desk->link_changed)
        desk->link_changed(desk->arg);
}

const struct plugin_kind desk_kind = {
    .allocate = allocate, .prefer = prefer, .link_changed = link_changed};
const struct plugin_kind checking_desk_kind = {
    .allocate = allocate, .prefer = prefer, .pre_start = pre_start, .link_changed = link_changed};
