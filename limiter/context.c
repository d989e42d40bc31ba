/* Hooks for the start and end of contexts. A context takes memory of its own, and when it ends it
 * takes its buffers, arrays and events with it.
 */
#include "context.h"

#include <string.h>

#include "blocks.h"
#include "footprint.h"
#include "log.h"
#include "meter.h"
#include "observer.h"
#include "os.h"

static struct {
    pthread_mutex_t lock; /* One context starts or ends at a time. */
    struct primary {
        CUcontext context;
        unsigned users;
    } primaries[N_CARDS];
} contexts;

void context_after_fork(void)
{
    memset(&contexts, 0, sizeof contexts);
}

/* A context in the making. It is charged what the container's last one took, and then measured. */
struct birth {
    struct card *card;
    uint64_t expected, overhead_before;
    struct census *census;
};

static bool birth_begin(struct birth *birth, struct card *card)
{
    if (card->index == UNLISTED) {
        log_at(LOG_ERROR, "%s was not granted to this container", card->uuid);
        return false;
    }
    *birth = (struct birth){.card = card, .expected = card->usage->context_bytes};
    if (!footprint_charge(card, birth->expected))
        return false;
    birth->overhead_before = footprint_overhead(card);
    footprint_add_overhead(card, birth->expected);
    birth->census = observer_census(card);
    return true;
}

/* `context` is NULL if the driver made none. False if it made one that does not fit. */
static bool birth_end(struct birth *birth, CUcontext context)
{
    struct card *card = birth->card;
    observer_identify(card, birth->census, context);
    if (!context)
        footprint_refund_overhead(card, birth->expected);
    footprint_end_change();
    if (!context)
        return true;
    footprint_measure(card);
    uint64_t taken = excess(footprint_overhead(card), birth->overhead_before);
    card->usage->context_bytes = taken;
    return taken <= birth->expected || footprint_fits(card, 0);
}

/* Call it inside a change, which it ends. */
static void bury(struct card *card, CUcontext context)
{
    blocks_drop_context(context);
    footprint_refund_overhead(card, card->usage->context_bytes);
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
        bury(card, primary->context);
    else
        footprint_end_change();
    return result;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    struct card *card = guest_card(device);
    if (!card)
        return REAL(cuDevicePrimaryCtxRetain)(context, device);

    LOCK(&contexts.lock);
    struct birth birth;
    bool is_new = !primary_active(device);
    if (is_new && !birth_begin(&birth, card))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = REAL(cuDevicePrimaryCtxRetain)(context, device);
    if (!result) {
        contexts.primaries[card->index].context = *context;
        contexts.primaries[card->index].users++;
    }
    if (is_new && !birth_end(&birth, result ? NULL : *context)) {
        end_primary(card, REAL(cuDevicePrimaryCtxRelease_v2), false);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return result;
}

static CUresult leave_primary(CUdevice device, CUresult (*end)(CUdevice device), bool resets)
{
    struct card *card = guest_card(device);
    if (!card || card->index == UNLISTED)
        return end(device);
    LOCK(&contexts.lock);
    return end_primary(card, end, resets);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return leave_primary(device, REAL(cuDevicePrimaryCtxRelease), false);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    return leave_primary(device, REAL(cuDevicePrimaryCtxRelease_v2), false);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    return leave_primary(device, REAL(cuDevicePrimaryCtxReset), true);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    return leave_primary(device, REAL(cuDevicePrimaryCtxReset_v2), true);
}

static CUresult destroy(struct card *card, CUcontext context)
{
    meter_forget(context);
    footprint_begin_change();
    CUresult result = REAL(cuCtxDestroy_v2)(context);
    if (result)
        footprint_end_change();
    else
        bury(card, context);
    return result;
}

/* The arguments of any version of cuCtxCreate. */
struct creation {
    int version;
    void *params;
    int n_params;
    unsigned flags;
};

static CUresult create_in_driver(CUcontext *context, CUdevice device, struct creation how)
{
    if (how.version == 2)
        return REAL(cuCtxCreate_v2)(context, how.flags, device);
    if (how.version == 3)
        return REAL(cuCtxCreate_v3)(context, how.params, how.n_params, how.flags, device);
    return REAL(cuCtxCreate_v4)(context, how.params, how.flags, device);
}

static CUresult create(CUcontext *context, CUdevice device, struct creation how)
{
    struct card *card = guest_card(device);
    if (!card)
        return create_in_driver(context, device, how);

    LOCK(&contexts.lock);
    struct birth birth;
    if (!birth_begin(&birth, card))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = create_in_driver(context, device, how);
    if (birth_end(&birth, result ? NULL : *context))
        return result;
    destroy(card, *context);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned int flags, CUdevice device)
{
    return create(context, device, (struct creation){2, NULL, 0, flags});
}

CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *params, int n_params,
                        unsigned int flags, CUdevice device)
{
    return create(context, device, (struct creation){3, params, n_params, flags});
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *params, unsigned int flags,
                        CUdevice device)
{
    return create(context, device, (struct creation){4, params, 0, flags});
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    struct card *card = guest_grant() ? guest_card(driver_context_device(context)) : NULL;
    if (!card)
        return REAL(cuCtxDestroy_v2)(context);
    LOCK(&contexts.lock);
    return destroy(card, context);
}

/* Its memory belongs to the primary context, but our events in it must go. */
CUresult cuGreenCtxDestroy(CUgreenCtx context)
{
    meter_forget(NULL);
    return REAL(cuGreenCtxDestroy)(context);
}
