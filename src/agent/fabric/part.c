/* The agent's half of each step in the Node's journal: it looks for cards, releases them, reports.
 */
#include "agent/parts.h"
#include "base/log.h"
#include "device/hotplug.h"
#include "model/journal.h"
#include "net/loop.h"

enum { FIRST_RETRY_MS = 200, MOST_RETRY_MS = 5000 };

struct porter {
    struct agent *agent;
    struct journal journal;
    struct timer *timer;
    bool busy;
    int64_t busy_since; /* the step for which NVML was called */

    /* Of the present step */
    bool tried; /* so there is something to report */
    int tries;
    struct error failure;
    struct strings released;
    char *releasing;
};

static void report_now(struct porter *porter, const char *failure)
{
    if (failure && !streq(porter->failure.text, failure))
        log_warn("%s: %s", step_names[porter->journal.change.step], failure);
    error_write(&porter->failure, "%s", failure ? failure : "");
    porter->tried = true;
    inventory_publish(porter->agent);
    /* A card can take a while to train its link, so the search goes on until control ends it. */
    if (failure || porter->journal.change.step == STEP_FIND)
        timer_set(porter->timer, backoff_ms(++porter->tries, FIRST_RETRY_MS, MOST_RETRY_MS));
}

static void on_changed(void *arg, const struct error *err)
{
    struct porter *porter = arg;
    AUTO_FREE char *uuid = MOVE(porter->releasing);
    bool current = porter->busy_since == porter->journal.change.since;
    porter->busy = false;
    if (uuid && !err)
        log_info("card %s is released", uuid);
    if (current && uuid && !err)
        strings_add(&porter->released, uuid);
    if (!current || (uuid && !err)) {
        timer_set(porter->timer, 0);
        return;
    }
    struct error why = err ? *err : (struct error){0};
    if (uuid)
        error_prepend(&why, "releasing card %s", uuid);
    report_now(porter, err ? why.text : NULL);
}

static void note_call(struct porter *porter, bool started)
{
    const char *no_driver = porter->agent->gpus.no_driver.text;
    porter->busy = started;
    porter->busy_since = porter->journal.change.since;
    if (started)
        return;
    AUTO_FREE char *why = xprintf("the node's driver is not ready: %s", no_driver);
    report_now(porter, why);
}

/* Control has waited for these already. This is the last guard. */
static const struct pod *find_user(const struct agent *agent, const char *uuid)
{
    for (const struct resident *resident = agent->residents; resident; resident = resident->hh.next)
        for (size_t i = 0; i < resident->pod->grants.count; i++)
            if (text_starts(resident->pod->grants.items[i].uuid, uuid))
                return resident->pod;
    return NULL;
}

static void release_next(struct porter *porter)
{
    struct agent *agent = porter->agent;
    for_each_guest (guest, &porter->journal.guests) {
        const struct gpu *gpu = guest->uuid ? gpus_find(&agent->gpus, guest->uuid) : NULL;
        const char *address = gpu ? gpu->facts.address : guest->address;
        /* With no driver, a card whose address was never seen may be any of those on the bus. */
        bool unseen = !agent->gpus.counted && hotplug_count(agent->options.host_root);
        if (!guest->leaving || !guest->uuid || !(address || unseen) ||
            strings_has(&porter->released, guest->uuid) ||
            (!gpu && porter->journal.change.step == STEP_DETACH))
            continue;
        if (!watch_is_synced(agent->pod_watch) || find_user(agent, guest->uuid) ||
            strings_has(&agent->foreign, guest->uuid)) {
            timer_set(porter->timer, FIRST_RETRY_MS);
            return;
        }
        set_string(&porter->releasing, guest->uuid);
        note_call(porter,
                  address && gpus_release(&agent->gpus, guest->uuid, address, on_changed, porter));
        return;
    }
    report_now(porter, NULL);
}

static void act(void *arg)
{
    struct porter *porter = arg;
    enum step step = porter->journal.change.step;
    if (porter->busy || !porter->journal.change.by_agent)
        return;
    if (step == STEP_SETTLE || step == STEP_FIND || step == STEP_RECOUNT)
        note_call(porter, gpus_discover(&porter->agent->gpus, on_changed, porter));
    else if (step == STEP_RELEASE || step == STEP_DETACH) /* a reboot brings a card back */
        release_next(porter);
    else if (step == STEP_DRAIN)
        report_now(porter, NULL);
}

static void node_changed(void *arg)
{
    struct porter *porter = arg;
    struct agent *agent = porter->agent;
    AUTO(journal) journal = {0};
    struct error err;
    const char *text = json_text_at(agent->node.object, "metadata", "annotations", NODE_JOURNAL);
    if (journal_decode(&journal, text, &err) < 0) /* control says so */
        return;
    struct journal old = porter->journal;
    porter->journal = journal;
    journal = old;
    if (porter->journal.change.since != old.change.since) {
        porter->tried = false;
        porter->tries = 0;
        strings_done(&porter->released);
        timer_set(porter->timer, 0);
        if (!porter->journal.change.step)
            inventory_publish(agent);
    }
    if (old.change.step || porter->journal.change.step)
        inventory_update(agent);
}

static void cards_changed(void *arg)
{
    const struct porter *porter = arg;
    if (porter->tried)
        inventory_publish(porter->agent);
}

static const char *withholds(void *arg, const struct gpu *gpu)
{
    const struct porter *porter = arg;
    const struct guest *guest = guests_find(&porter->journal.guests, gpu->facts.uuid);
    if (guest && guest->leaving && porter->journal.change.step >= STEP_RELEASE)
        return "it is going back to the fabric";
    return journal_awaits(&porter->journal, gpu->facts.uuid) ? "it has only just come" : NULL;
}

static void annotate(void *arg, json_t *annotations)
{
    const struct porter *porter = arg;
    const struct agent *agent = porter->agent;
    if (!porter->journal.change.step)
        json_object_set_new(annotations, NODE_REPORT, json_null());
    if (!porter->tried)
        return;
    AUTO(report) report = {.since = porter->journal.change.since};
    set_string(&report.error, *porter->failure.text ? porter->failure.text : NULL);
    for (unsigned i = 0; i < agent->gpus.count; i++) {
        struct gpu gpu = agent->gpus.items[i];
        if (!gpu.checked) /* its first check is under way */
            return;
        report_add(&report, (struct seen){gpu.facts.uuid, gpu.facts.name, gpu.facts.address,
                                          strings_has(&agent->foreign, gpu.facts.uuid)});
    }
    /* With no driver, the node's own cards would later pass for new ones. */
    if (!agent->gpus.counted && hotplug_count(agent->options.host_root))
        report_add(&report, (struct seen){(char *)"", (char *)"", (char *)"", false});
    /* Nor would control learn which of them it must clear of another plugin's pods. */
    enum step step = porter->journal.change.step;
    if (!agent->gpus.counted && step >= STEP_DRAIN && step <= STEP_RELEASE)
        for (size_t i = 0; i < agent->foreign.count; i++)
            report_add(&report,
                       (struct seen){agent->foreign.items[i], (char *)"", (char *)"", true});
    AUTO_FREE char *text = report_encode(&report);
    json_object_set_new(annotations, NODE_REPORT, json_string(text));
}

static void *start(struct agent *agent, UNUSED struct error *err)
{
    struct porter *porter = NEW(porter);
    porter->agent = agent;
    porter->timer = timer_new(act, porter);
    return porter;
}

const struct agent_part fabric_agent_part = {.name = "fabric",
                                             .start = start,
                                             .take_over = node_changed,
                                             .node_changed = node_changed,
                                             .cards_changed = cards_changed,
                                             .withholds = withholds,
                                             .annotate = annotate};
