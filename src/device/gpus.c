#include "device/gpus.h"

#include <inttypes.h>

#include "base/log.h"
#include "device/hotplug.h"
#include "net/loop.h"

/* One call into NVML. Its thread writes only here, never in `gpus`. */
struct errand {
    struct gpus *gpus;
    unsigned index, count, era;
    struct gpu_facts facts;
    nvmlEventData_t event;
    bool watched, suspect;
    int result;
    struct error err;
};

/* A discovery or a release, and the cards as they are after it. */
struct change {
    struct gpus *gpus;
    char *uuid, *address; /* NULL for a discovery */
    gpus_done_fn *done;
    void *arg;
    bool late;

    int result;
    struct error err;
    bool counted;
    unsigned count;
    struct gpu_facts facts[MAX_CARDS]; /* no UUID for one that does not answer */
};

/* While cards are renumbered, what is learnt by index or handle may be of another card. */
static bool in_flux(const struct gpus *gpus)
{
    return gpus->change && !gpus->change->late;
}

static void send_errand(struct errand errand, loop_fn *work, loop_fn *done, loop_fn *late)
{
    struct errand *copy = NEW(errand);
    *copy = errand;
    copy->era = errand.gpus->era;
    loop_offload(work, done, late, GPU_DEADLINE_MS, copy);
}

const struct gpu *gpus_find(const struct gpus *gpus, const char *uuid)
{
    const struct gpu *found = NULL;
    for (const struct gpu *gpu = gpus->items; gpu < gpus->items + gpus->count; gpu++)
        if (streq(gpu->facts.uuid, uuid) && (!found || gpu_is_healthy(gpu)))
            found = gpu;
    return found;
}

static void report(struct gpus *gpus)
{
    bool all_checked = true;
    for (unsigned i = 0; i < gpus->count; i++)
        all_checked &= gpus->items[i].checked;
    gpus->surveyed |= all_checked;
    if (gpus->surveyed)
        gpus->changed(gpus->arg);
}

static void judge(struct gpus *gpus, unsigned index)
{
    struct gpu *gpu = &gpus->items[index];
    bool was_healthy = !*gpu->trouble.text;
    gpu->checked = true;
    gpu->trouble = gpu->failure;
    if (gpu->xid_until)
        error_write(&gpu->trouble, "Xid %" PRIu64 "%s%s", gpu->xid, *gpu->failure.text ? "; " : "",
                    gpu->failure.text);
    if (was_healthy != gpu_is_healthy(gpu) && index < gpus->count)
        gpus->health_changed(gpus->arg, index);
    report(gpus);
}

static void probe(void *arg)
{
    struct errand *errand = arg;
    struct gpu_facts old = errand->facts;
    errand->result =
        nvml_probe(errand->index, errand->gpus->host_root, &errand->facts, &errand->err);
    if (errand->result == 0 && (!errand->watched || old.handle != errand->facts.handle))
        errand->result = nvml_watch_xids(errand->facts.handle, &errand->err);
    errand->watched = errand->result == 0;
    if (errand->result == 0 && errand->suspect)
        errand->result = nvml_check_memory(errand->facts.handle, &errand->err);
}

/* Another card has this index now, and brings its Xids along. */
static void trade_history(struct gpus *gpus, struct gpu *gpu, const char *uuid)
{
    const struct gpu *found = gpus_find(gpus, uuid);
    struct gpu nobody = {0}, *other = found ? &gpus->items[found - gpus->items] : &nobody;
    struct gpu mine = *gpu;
    *gpu = *other;
    *other = mine;
    other->busy = gpu->busy;
    gpu->trouble = mine.trouble;
}

static void probed(void *arg)
{
    AUTO_FREE struct errand *errand = arg;
    struct gpus *gpus = errand->gpus;
    struct gpu *gpu = &gpus->items[errand->index];
    if (in_flux(gpus) || errand->era != gpus->era) {
        gpu->busy = false;
        gpus_recheck(gpus);
        return;
    }
    if (*gpu->facts.uuid && !streq(gpu->facts.uuid, errand->facts.uuid))
        trade_history(gpus, gpu, errand->facts.uuid);
    gpu->busy = false;
    gpu->facts = errand->facts;
    gpu->watched = errand->watched;
    gpu->failure = errand->result == 0 ? (struct error){0} : errand->err;
    if (errand->result == 0 && errand->suspect && gpu->xid_until <= now_ms())
        gpu->xid_until = 0;
    judge(errand->gpus, errand->index);
}

static void probe_is_late(void *arg)
{
    const struct errand *errand = arg;
    error_write(&errand->gpus->items[errand->index].failure, "no answer from the driver in %d s",
                GPU_DEADLINE_MS / 1000);
    judge(errand->gpus, errand->index);
}

void gpus_recheck(struct gpus *gpus)
{
    for (unsigned i = 0; !in_flux(gpus) && i < gpus->count; i++) {
        struct gpu *gpu = &gpus->items[i];
        /* An Xid that came before this agent is known only by what it left behind. */
        bool suspect = !gpu_is_healthy(gpu);
        if (!gpu->busy)
            send_errand((struct errand){gpus, i, .facts = gpu->facts, .watched = gpu->watched,
                                        .suspect = suspect},
                        probe, probed, probe_is_late);
        gpu->busy = true;
    }
}

static void note_xid(struct gpus *gpus, unsigned index, uint64_t xid)
{
    struct gpu *gpu = &gpus->items[index];
    if (!settings_xid_is_fatal(gpus->settings, xid)) {
        log_info("card %u: Xid %" PRIu64 " does not count against it", index, xid);
        return;
    }
    /* A card that fails again after it came back stays out twice as long each time, up to 32. */
    gpu->xid_rounds += !gpu->xid_until;
    int64_t wait = gpus->settings->xid_recovery_seconds * 1000 << min64(gpu->xid_rounds - 1, 5);
    gpu->xid_until = wait ? now_ms() + wait : INT64_MAX;
    gpu->xid = xid;
    judge(gpus, index);
}

static void wait_for_xid(void *arg)
{
    struct errand *errand = arg;
    errand->result = nvml_wait_xid(GPU_CHECK_MS, &errand->event, &errand->err);
}

static void waited(void *arg)
{
    AUTO_FREE struct errand *errand = arg;
    struct gpus *gpus = errand->gpus;
    for (unsigned i = 0; errand->result > 0 && i < gpus->count; i++)
        if (gpus->items[i].facts.handle == errand->event.device)
            note_xid(gpus, i, errand->event.eventData);
    /* An error does not say which card is at fault. The next round of probes will. */
    if (errand->result < 0)
        log_debug("%s", errand->err.text);
    timer_set(gpus->rest, errand->result < 0 ? 1000 : 0);
}

static void listen_for_xids(void *gpus)
{
    send_errand((struct errand){.gpus = gpus}, wait_for_xid, waited, NULL);
}

static void count(void *arg)
{
    struct errand *errand = arg;
    errand->result = nvml_count(errand->gpus->driver_root, &errand->count, &errand->err);
}

static void note_no_driver(struct gpus *gpus, const char *why)
{
    if (!streq(gpus->no_driver.text, why))
        log_warn("waiting for NVIDIA's driver: %s", why);
    error_write(&gpus->no_driver, "%s", why);
}

static void counted(void *arg)
{
    AUTO_FREE struct errand *errand = arg;
    struct gpus *gpus = errand->gpus;
    gpus->counting = false;
    if (errand->result < 0) {
        note_no_driver(gpus, errand->err.text);
    } else if (!in_flux(gpus) && errand->era == gpus->era) {
        if (!gpus->counted)
            listen_for_xids(gpus);
        gpus->counted = true;
        gpus->no_driver = (struct error){0};
        for (unsigned i = errand->count; i < gpus->count; i++)
            gpus->items[i] = (struct gpu){.busy = gpus->items[i].busy};
        gpus->count = (unsigned)min64(errand->count, MAX_CARDS);
        report(gpus);
    }
    gpus_recheck(gpus);
}

static void count_is_late(void *arg)
{
    const struct errand *errand = arg;
    note_no_driver(errand->gpus, "NVML does not answer");
}

static void tick(void *arg)
{
    struct gpus *gpus = arg;
    timer_set(gpus->tick, GPU_CHECK_MS);
    if (gpus->counting)
        gpus_recheck(gpus);
    else
        send_errand((struct errand){.gpus = gpus}, count, counted, count_is_late);
    gpus->counting = true;
}

static void make_change(void *arg)
{
    struct change *change = arg;
    const struct gpus *gpus = change->gpus;
    struct error ignored;
    change->result =
        change->uuid ? hotplug_release(change->uuid, change->address, gpus->host_root, &change->err)
                     : hotplug_discover(&change->err);
    change->counted = nvml_count(gpus->driver_root, &change->count, &ignored) == 0;
    change->count = (unsigned)min64(change->count, MAX_CARDS);
    for (unsigned i = 0; change->counted && i < change->count; i++)
        nvml_probe(i, gpus->host_root, &change->facts[i], &ignored);
}

/* The next card, from `*from` on, that was known before the change and does not answer after it. */
static const struct gpu *next_silent(const struct change *change, unsigned *from)
{
    while (*from < change->gpus->count) {
        const struct gpu *gpu = &change->gpus->items[(*from)++];
        bool explained = change->result == 0 && streq(gpu->facts.uuid, change->uuid);
        for (unsigned i = 0; *gpu->facts.uuid && i < change->count; i++)
            explained |= streq(gpu->facts.uuid, change->facts[i].uuid);
        if (!explained)
            return gpu;
    }
    return NULL;
}

/* In one step, so that no card that stays is ever missing from the list. */
static void renumber(struct gpus *gpus, const struct change *change)
{
    AUTO_FREE struct gpu *items = xcalloc(MAX_CARDS, sizeof *items);
    for (unsigned i = 0, from = 0; i < change->count; i++) {
        const struct gpu_facts *facts = &change->facts[i];
        const struct gpu *old =
            *facts->uuid ? gpus_find(gpus, facts->uuid) : next_silent(change, &from);
        if (old)
            items[i] = *old;
        if (old && *facts->uuid) /* a new card has no UUID until its first check */
            items[i].facts = *facts;
        items[i].facts.handle = facts->handle;
        items[i].watched = false;
    }
    for (unsigned i = 0; i < MAX_CARDS; i++) {
        items[i].busy = gpus->items[i].busy;
        gpus->items[i] = items[i];
    }
    gpus->count = change->count;
}

static void change_made(void *arg)
{
    AUTO_FREE struct change *change = arg;
    struct gpus *gpus = change->gpus;
    gpus->change = NULL;
    gpus->era++;
    if (change->counted)
        renumber(gpus, change);
    report(gpus);
    gpus_recheck(gpus);
    change->done(change->arg, change->result < 0 ? &change->err : NULL);
    free(change->uuid);
    free(change->address);
}

/* One card that hangs must not end the checks of the others. */
static void change_is_late(void *arg)
{
    struct change *change = arg;
    change->late = true;
    gpus_recheck(change->gpus);
}

bool gpus_release(struct gpus *gpus, const char *uuid, const char *address, gpus_done_fn *done,
                  void *arg)
{
    if (gpus->change || !gpus->counted)
        return false;
    struct change *change = gpus->change = NEW(change);
    change->gpus = gpus;
    change->done = done;
    change->arg = arg;
    set_string(&change->uuid, uuid);
    set_string(&change->address, address);
    loop_offload(make_change, change_made, change_is_late, GPU_DEADLINE_MS, change);
    return true;
}

bool gpus_discover(struct gpus *gpus, gpus_done_fn *done, void *arg)
{
    return gpus_release(gpus, NULL, NULL, done, arg);
}

void gpus_start(struct gpus *gpus)
{
    gpus->tick = timer_new(tick, gpus);
    gpus->rest = timer_new(listen_for_xids, gpus);
    tick(gpus);
}
