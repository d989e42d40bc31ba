/* Holds room for a gang, as plan/holding.h decides. control/hold.c writes it to the Nodes. */
#include "features/gang/controller/controller.h"
#include "features/gang/plan/holding.h"
#include "kube/queue.h"
#include "net/loop.h"

enum { REVIEW_MS = 1000 };

struct spec_listing {
    struct control *control;
    struct work *work;
    json_t *specs;
};

static void on_pod(void *arg, json_t *pod)
{
    const struct spec_listing *listing = arg;
    member_specs_add(listing->specs, &listing->control->ledger, pod);
}

static void on_listed(void *arg, const struct kube_list_end *end)
{
    AUTO_FREE struct spec_listing *listing = arg;
    AUTO_JSON *specs = listing->specs;
    struct control *control = listing->control;
    if (!end->reply.ok) {
        work_retry(listing->work, end->reply.why.text);
        return;
    }
    struct reserve_round round = hold_round(control);
    struct gang *gang = ledger_gang(&control->ledger, work_key(listing->work));
    if (gang && control_may_act(control) && holding_review(&round) == gang &&
        holding_begin(&round, gang, specs)) {
        AUTO_FREE char *text = holding_describe(gang);
        gang_raise(control, gang, false, "RoomHeld", text);
    }
    work_done(listing->work);
}

/* The ledger does not keep the members' selectors and tolerations. */
static void hold_for_gang(void *arg, struct work *work)
{
    struct control *control = arg;
    struct reserve_round round = hold_round(control);
    const struct gang *gang = ledger_gang(&control->ledger, work_key(work));
    if (!gang || !control_may_act(control) || holding_review(&round) != gang) {
        work_done(work);
        return;
    }
    struct spec_listing *listing = NEW(spec_listing);
    *listing = (struct spec_listing){control, work, json_object()};
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/pods", gang->namespace);
    kube_list(&control->kube, &(struct kube_query){path, UNBOUND_PODS, member_spec_mask}, on_pod,
              on_listed, listing);
}

void gang_holding_review(struct gang_controller *controller)
{
    /* Until control has resumed, the ledger lacks the reservations that the Nodes store. */
    if (now_ms() < controller->next_review || !controller->control->was_acting)
        return;
    controller->next_review = now_ms() + REVIEW_MS;
    struct reserve_round round = hold_round(controller->control);
    const struct gang *gang = holding_review(&round);
    if (gang)
        queue_add(controller->holdings, gang->key);
}

void gang_holding_start(struct gang_controller *controller)
{
    controller->holdings =
        queue_new("holding room for gang", 1, hold_for_gang, controller->control);
}
