#include "features/fabric/agent/agent.h"

#include <assert.h>

#include "agent/claims.h"
#include "agent/inventory.h"
#include "agent/local_pods.h"
#include "agent/node.h"
#include "base/log.h"
#include "features/fabric/model/agent_report.h"
#include "features/fabric/model/record.h"
#include "net/loop.h"
#include "vendor/nvidia/public/agent.h"

enum { FIRST_RETRY_MS = 200, MAX_RETRY_MS = 5000 };

struct fabric_agent_state {
    struct agent *agent;
    struct fabric_record record;
    struct timer *timer;
    bool busy;          /* a call to the NVIDIA driver is under way */
    int64_t busy_since; /* the `since` of the step for which that call was made */
    char *releasing;    /* the UUID of the card that the call releases, or NULL */

    /* These belong to the present step. */
    bool tried; /* the agent has tried its half, so there is something to report */
    int tries;
    struct error failure;    /* of the last try; empty if that succeeded */
    struct strings released; /* UUIDs */
};

/* Publishes the result of a try, and schedules the next if needed. `failure` is NULL on success. */
static void report_now(struct fabric_agent_state *state, const char *failure)
{
    if (failure && !streq(state->failure.text, failure))
        log_warn("%s: %s", fabric_step_names[state->record.change.step], failure);
    error_write(&state->failure, "%s", text_or(failure, ""));
    state->tried = true;
    node_publish(state->agent);
    /* A card can take a while to train its link, so the search goes on until control ends it. */
    if (failure || state->record.change.step == FABRIC_STEP_FIND)
        timer_set(state->timer, backoff_ms(++state->tries, FIRST_RETRY_MS, MAX_RETRY_MS));
}

static void on_call_done(void *arg, const struct error *err)
{
    struct fabric_agent_state *state = arg;
    AUTO_FREE char *uuid = MOVE(state->releasing);
    bool same_step = state->busy_since == state->record.change.since;
    bool released = uuid && !err;
    state->busy = false;
    if (released)
        log_info("card %s is released", uuid);
    if (same_step && released)
        strings_add(&state->released, uuid);
    if (!same_step || released) {
        timer_set(state->timer, 0); /* go on to the new step, or to the next card */
        return;
    }
    if (!err) {
        report_now(state, NULL);
        return;
    }
    struct error why = *err;
    if (uuid)
        error_prepend(&why, "releasing card %s", uuid);
    report_now(state, why.text);
}

/* Records that a call to the NVIDIA driver has started, or reports that it could not start. */
static void note_call(struct fabric_agent_state *state, bool started)
{
    const char *no_driver = nvidia_gpus(state->agent)->no_driver.text;
    state->busy = started;
    state->busy_since = state->record.change.since;
    if (started)
        return;
    AUTO_FREE char *why = xprintf("the node's driver is not ready: %s", no_driver);
    report_now(state, why);
}

/* Returns a pod that has booked the card, or NULL. Control waits for such pods, but check again. */
static const struct pod *find_user(const struct agent *agent, const char *uuid)
{
    for_each_local_pod (pod, agent)
        for (size_t i = 0; i < pod->allocated.count; i++)
            if (text_starts(pod->allocated.items[i].uuid, uuid))
                return pod;
    return NULL;
}

/* True if the PCI bus has NVIDIA cards, and the NVIDIA driver has not listed them. */
static bool has_unlisted_cards(const struct agent *agent)
{
    return !nvidia_gpus(agent)->counted && gpus_count_on_bus(nvidia_gpus(agent));
}

/* Starts to release the next card that is leaving, or reports success if none is left. */
static void release_next(struct fabric_agent_state *state)
{
    assert(!state->busy);
    struct agent *agent = state->agent;
    for_each_attached_card (card, &state->record.cards) {
        if (!card->leaving || !card->uuid || strings_has(&state->released, card->uuid))
            continue;
        const struct gpu *gpu = gpus_find(nvidia_gpus(agent), card->uuid);
        if (!gpu && state->record.change.step == FABRIC_STEP_DETACH)
            continue;
        const char *address = card->address;
        if (gpu)
            address = gpu->facts.address;
        /* With no driver, a card whose address was never seen may be any card on the bus. */
        if (!address && !has_unlisted_cards(agent))
            continue;
        if (!local_pods_are_synced(agent) || find_user(agent, card->uuid) ||
            prepared_claims_find_on_card(agent, card->uuid) ||
            strings_has(&agent->external, card->uuid)) {
            timer_set(state->timer, FIRST_RETRY_MS);
            return;
        }
        set_string(&state->releasing, card->uuid);
        bool started =
            address && gpus_release(nvidia_gpus(agent), card->uuid, address, on_call_done, state);
        note_call(state, started);
        return;
    }
    report_now(state, NULL);
}

static void run_step(void *arg)
{
    struct fabric_agent_state *state = arg;
    enum fabric_step step = state->record.change.step;
    if (state->busy || !state->record.change.by_agent)
        return;
    if (step == FABRIC_STEP_SETTLE || step == FABRIC_STEP_FIND || step == FABRIC_STEP_RECOUNT)
        note_call(state, gpus_discover(nvidia_gpus(state->agent), on_call_done, state));
    else if (step == FABRIC_STEP_RELEASE || step == FABRIC_STEP_DETACH)
        release_next(state); /* during the detach too, since a reboot brings a released card back */
    else if (step == FABRIC_STEP_DRAIN)
        report_now(state, NULL);
}

static void node_changed(void *arg)
{
    struct fabric_agent_state *state = arg;
    struct agent *agent = state->agent;
    AUTO(fabric_record) record = {0};
    struct error err;
    const char *text = agent_node_annotation(agent, NODE_FABRIC_RECORD);
    if (fabric_record_decode(&record, text, &err) < 0) /* control reports a malformed record */
        return;
    struct fabric_record old = state->record;
    state->record = record;
    record = old;
    if (state->record.change.since != old.change.since) {
        state->tried = false;
        state->tries = 0;
        strings_done(&state->released);
        timer_set(state->timer, 0);
        if (!state->record.change.step)
            node_publish(agent);
    }
    if (old.change.step || state->record.change.step)
        inventory_update(agent);
}

static void cards_changed(void *arg)
{
    const struct fabric_agent_state *state = arg;
    if (state->tried)
        node_publish(state->agent);
}

static const char *withholds(void *arg, const char *uuid)
{
    const struct fabric_agent_state *state = arg;
    const struct attached_card *card = attached_cards_find(&state->record.cards, uuid);
    if (card && card->leaving && state->record.change.step >= FABRIC_STEP_RELEASE)
        return "it is going back to the fabric";
    if (fabric_record_awaits(&state->record, uuid))
        return "it has only just come";
    return NULL;
}

static void annotate(void *arg, json_t *annotations)
{
    const struct fabric_agent_state *state = arg;
    const struct agent *agent = state->agent;
    if (!state->record.change.step)
        json_object_set_new(annotations, NODE_FABRIC_REPORT, json_null());
    if (!state->tried)
        return;
    AUTO(fabric_report) report = {.since = state->record.change.since};
    if (*state->failure.text)
        set_string(&report.error, state->failure.text);
    for (unsigned i = 0; i < nvidia_gpus(agent)->count; i++) {
        struct gpu gpu = nvidia_gpus(agent)->items[i];
        if (!gpu.checked) /* its first check is under way */
            return;
        fabric_report_add(&report,
                          (struct reported_card){gpu.facts.uuid, gpu.facts.name, gpu.facts.address,
                                                 strings_has(&agent->external, gpu.facts.uuid)});
    }
    /* With no driver, list a nameless card, or the node's own cards would later pass for new. */
    if (has_unlisted_cards(agent))
        fabric_report_add(&report,
                          (struct reported_card){(char *)"", (char *)"", (char *)"", false});
    /* Also list the cards that another plugin's pods use, since control must evict those pods. */
    enum fabric_step step = state->record.change.step;
    if (!nvidia_gpus(agent)->counted && step >= FABRIC_STEP_DRAIN && step <= FABRIC_STEP_RELEASE)
        for (size_t i = 0; i < agent->external.count; i++)
            fabric_report_add(&report, (struct reported_card){agent->external.items[i], (char *)"",
                                                              (char *)"", true});
    AUTO_FREE char *text = fabric_report_encode(&report);
    json_object_set_new(annotations, NODE_FABRIC_REPORT, json_string(text));
}

static void *start(struct agent *agent, UNUSED struct error *err)
{
    struct fabric_agent_state *state = NEW(fabric_agent_state);
    state->agent = agent;
    state->timer = timer_new(run_step, state);
    return state;
}

const struct agent_hooks fabric_agent = {.start = start,
                                         .take_over = node_changed,
                                         .node_changed = node_changed,
                                         .cards_changed = cards_changed,
                                         .withholds = withholds,
                                         .annotate = annotate};
