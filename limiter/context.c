/*
 * Hooks that create and destroy contexts. A context takes GPU memory of its own, and destroying it
 * also frees its buffers, arrays and events.
 */
#include "context.h"

#include <string.h>

#include "blocks.h"
#include "budget.h"
#include "footprint.h"
#include "log.h"
#include "meter.h"
#include "observer.h"
#include "os.h"

#define USUAL_CONTEXT (256 * MIB)

static struct {
    pthread_mutex_t lock; /* One context starts or ends at a time. */
    struct primary {
        CUcontext context;
        unsigned users;
    } primaries[N_CARDS];
    _Atomic unsigned n_made;
    _Atomic(CUcontext) first; /* NULL again once it has ended. */
    struct card *first_card;
} contexts;

void context_after_fork(void)
{
    memset(&contexts, 0, sizeof contexts);
}

bool context_may_vary(void)
{
    return contexts.n_made != 1;
}

struct card *context_card(CUcontext current)
{
    if (current && current == contexts.first)
        return contexts.first_card;
    return container_current_card();
}

/*
 * A context that is being created. It is charged in advance what the container's last context took,
 * and measured afterwards. The size of the container's first context is unknown, so other processes
 * wait for that one: at most one context is then on the card without a charge.
 */
struct new_context {
    struct card *card;
    uint64_t expected, overhead_before;
    uint64_t card_before; /* The card's used memory; valid if `card_known`. */
    bool card_known;
    int lock; /* From budget_lock_first_context, or -1. */
    struct process_list *processes_before;
};

/* False if the context is refused. Else call finish_new_context, and then unlock_new_context. */
static bool charge_new_context(struct new_context *pending, struct card *card)
{
    if (card->index == UNLISTED_CARD) {
        log_at(LOG_ERROR, "%s was not granted to this container", card->uuid);
        return false;
    }
    int lock = -1;
    if (!card->budget->usage->context_bytes)
        lock = budget_lock_first_context(card->budget);
    *pending = (struct new_context){
        .card = card, .expected = card->budget->usage->context_bytes, .lock = lock};
    if (!footprint_charge(card, pending->expected)) {
        budget_unlock_first_context(card->budget, lock);
        return false;
    }
    pending->overhead_before = footprint_overhead(card);
    footprint_add_overhead(card, pending->expected);
    pending->processes_before = observer_list_processes(card);
    pending->card_known = !pending->expected && observer_card_memory(card, &pending->card_before);
    return true;
}

/*
 * Where NVML hides this process's memory, the growth of the card's used memory is the best
 * estimate, although neighbours add to it.
 */
static void charge_by_estimate(const struct new_context *pending)
{
    uint64_t after;
    if (!pending->card_known || !observer_card_memory(pending->card, &after))
        return;
    uint64_t growth = saturating_sub(after, pending->card_before);
    if (growth == 0 || growth > LARGEST_CONTEXT)
        growth = USUAL_CONTEXT;
    budget_amend(pending->card->budget, 0, growth);
    footprint_add_overhead(pending->card, growth);
}

static bool measure_new_context(const struct new_context *pending)
{
    struct card *card = pending->card;
    footprint_measure(card);
    uint64_t taken = saturating_sub(footprint_overhead(card), pending->overhead_before);
    bool fits = taken <= pending->expected || footprint_fits(card, 0);
    /* An estimate that does not fit is not kept: if wrong, it would refuse all later contexts. */
    if (fits || !observer_hides_memory())
        card->budget->usage->context_bytes = taken;
    else
        footprint_refund_overhead(card, taken);
    return fits;
}

/* `context` is NULL if the driver created none. False if the new context does not fit. */
static bool finish_new_context(struct new_context *pending, CUcontext context)
{
    struct card *card = pending->card;
    if (context && contexts.n_made++ == 0) {
        contexts.first_card = card;
        contexts.first = context;
    }
    observer_identify(card, pending->processes_before, context);
    if (!context)
        footprint_refund_overhead(card, pending->expected);
    else if (observer_hides_memory())
        charge_by_estimate(pending);
    footprint_end_change();
    return !context || measure_new_context(pending);
}

/* Lets other processes go on. If the context did not fit, destroy it first. */
static void unlock_new_context(const struct new_context *pending)
{
    budget_unlock_first_context(pending->card->budget, pending->lock);
}

/* Refunds a destroyed context. Call it after footprint_begin_change; it ends that change. */
static void refund_context(struct card *card, CUcontext context)
{
    if (context == contexts.first)
        contexts.first = NULL;
    blocks_drop_context(context);
    footprint_refund_overhead(card, card->budget->usage->context_bytes);
    footprint_end_change();
    footprint_measure(card);
}

static bool primary_active(CUdevice device)
{
    unsigned flags;
    int active = 0;
    REAL(cuDevicePrimaryCtxGetState)(device, &flags, &active);
    return active;
}

static CUresult end_primary(struct card *card, CUresult (*end)(CUdevice device), bool resets)
{
    struct primary *primary = &contexts.primaries[card->index];
    bool was_active = primary_active(card->device);
    if (resets || primary->users <= 1)
        meter_forget(primary->context);
    footprint_begin_change();
    CUresult result = end(card->device);
    if (!result && !resets && primary->users > 0)
        primary->users--;
    if (was_active && !primary_active(card->device))
        refund_context(card, primary->context);
    else
        footprint_end_change();
    return result;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    struct card *card = container_card(device);
    if (!card)
        return REAL(cuDevicePrimaryCtxRetain)(context, device);

    LOCK(&contexts.lock);
    struct new_context pending;
    bool is_new = !primary_active(device);
    if (is_new && !charge_new_context(&pending, card))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = REAL(cuDevicePrimaryCtxRetain)(context, device);
    if (!result) {
        contexts.primaries[card->index].context = *context;
        contexts.primaries[card->index].users++;
    }
    if (is_new && !finish_new_context(&pending, result ? NULL : *context)) {
        end_primary(card, REAL(cuDevicePrimaryCtxRelease_v2), false);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (is_new)
        unlock_new_context(&pending);
    return result;
}

static CUresult hook_end_primary(CUdevice device, CUresult (*end)(CUdevice device), bool resets)
{
    struct card *card = container_card(device);
    if (!card || card->index == UNLISTED_CARD)
        return end(device);
    LOCK(&contexts.lock);
    return end_primary(card, end, resets);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return hook_end_primary(device, REAL(cuDevicePrimaryCtxRelease), false);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    return hook_end_primary(device, REAL(cuDevicePrimaryCtxRelease_v2), false);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    return hook_end_primary(device, REAL(cuDevicePrimaryCtxReset), true);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    return hook_end_primary(device, REAL(cuDevicePrimaryCtxReset_v2), true);
}

static CUresult destroy(struct card *card, CUcontext context)
{
    meter_forget(context);
    footprint_begin_change();
    CUresult result = REAL(cuCtxDestroy_v2)(context);
    if (result)
        footprint_end_change();
    else
        refund_context(card, context);
    return result;
}

/* The arguments of any version of cuCtxCreate. */
struct create_args {
    int version;
    void *params;
    int n_params;
    unsigned flags;
};

static CUresult create_in_driver(CUcontext *context, CUdevice device, struct create_args args)
{
    if (args.version == 2)
        return REAL(cuCtxCreate_v2)(context, args.flags, device);
    if (args.version == 3)
        return REAL(cuCtxCreate_v3)(context, args.params, args.n_params, args.flags, device);
    return REAL(cuCtxCreate_v4)(context, args.params, args.flags, device);
}

static CUresult create(CUcontext *context, CUdevice device, struct create_args args)
{
    struct card *card = container_card(device);
    if (!card)
        return create_in_driver(context, device, args);

    LOCK(&contexts.lock);
    struct new_context pending;
    if (!charge_new_context(&pending, card))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = create_in_driver(context, device, args);
    if (!finish_new_context(&pending, result ? NULL : *context)) {
        destroy(card, *context);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    unlock_new_context(&pending);
    return result;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned int flags, CUdevice device)
{
    return create(context, device, (struct create_args){2, NULL, 0, flags});
}

CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *params, int n_params,
                        unsigned int flags, CUdevice device)
{
    return create(context, device, (struct create_args){3, params, n_params, flags});
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *params, unsigned int flags,
                        CUdevice device)
{
    return create(context, device, (struct create_args){4, params, 0, flags});
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    struct card *card = NULL;
    if (container_allocation())
        card = container_card(driver_context_device(context));
    if (!card)
        return REAL(cuCtxDestroy_v2)(context);
    LOCK(&contexts.lock);
    return destroy(card, context);
}

/* A green context's memory belongs to the primary context, but our events in it must go. */
CUresult cuGreenCtxDestroy(CUgreenCtx context)
{
    meter_forget(NULL);
    return REAL(cuGreenCtxDestroy)(context);
}
