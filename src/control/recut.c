/* Writes plans to the nodes that are cut into slices, and turns a request for a MIG share into one.
 */
#include <inttypes.h>
#include <time.h>

#include "base/log.h"
#include "base/metrics.h"
#include "control/parts.h"
#include "model/names.h"
#include "net/loop.h"
#include "plan/eligible.h"
#include "plan/fit.h"
#include "plan/partition.h"

enum {
    PATIENCE_MS = 30000,   /* for a plan to be applied; after that its pods are served elsewhere */
    FIRST_PAUSE_MS = 2000, /* after a plan has failed; it doubles with each in a row */
    LONGEST_PAUSE_MS = 300000,
    UNANSWERED_MS = 5000,
};

struct site {
    char *name, *version; /* the Node's resourceVersion */
    int64_t plan_id, pending_until;
    int64_t failed_id, paused_until;
    int failures;
    struct strings troubled; /* the cards on which plans have failed lately */
    int64_t troubled_until, unwritable_until;
    json_t *labels;
    UT_hash_handle hh;
};

struct recut {
    struct control *control;
    struct site *sites;
    struct timer *initialise;
    uint64_t plans, failed_plans;
};

struct plan_write {
    struct recut *recut;
    char *node;
};

static struct site *find_site(const struct recut *recut, const char *name)
{
    struct site *site;
    HASH_FIND_STR(recut->sites, name, site);
    return site;
}

/* After a conflict the watch brings the Node as it is, which undoes what the ledger expects. */
static void on_written(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct plan_write *write = arg;
    AUTO_FREE char *name = write->node;
    struct site *site = find_site(write->recut, name);
    write->recut->plans += reply->ok;
    if (reply->ok || !site)
        return;
    log_at(reply->status == 409 ? LOG_DEBUG : LOG_WARN, "writing a plan to %s: %s", name,
           reply->why.text);
    site->pending_until = now_ms() + UNANSWERED_MS;
    if (reply->status != 409)
        site->unwritable_until = site->pending_until;
    timer_set_by(write->recut->initialise, UNANSWERED_MS + 1);
}

/* nos's form, which has counts but no places. */
static void add_counts(json_t *annotations, const struct draft *draft)
{
    const struct cutting *cutting = draft->node->offer.cutting;
    AUTO_JSON *counts = json_object();
    for (size_t l = 0; l < draft->layouts.count; l++) {
        const struct layout *card = &cutting->layouts.items[l], *slices = &draft->layouts.items[l];
        for (size_t c = 0; !card->mps && c < slices->n_cuts; c++) {
            AUTO_FREE char *key =
                xprintf(NODE_PLAN_COUNTS "%d-%s", card->index, slices->cuts[c].profile);
            json_object_set_new(counts, key, json_integer(json_int_at(counts, key) + 1));
            json_object_set_new(annotations, key,
                                json_sprintf("%d", (int)json_int_at(counts, key)));
        }
    }
    for (size_t i = 0; i < cutting->spec_keys.count; i++)
        if (!json_at(counts, cutting->spec_keys.items[i]))
            json_object_set_new(annotations, cutting->spec_keys.items[i], json_null());
}

/* The write holds only if the Node is as the plan saw it. */
static void write_plan(struct recut *recut, struct draft *draft)
{
    struct node *node = draft->node;
    struct site *site = find_site(recut, node->name);
    for (size_t l = 0; l < draft->layouts.count; l++)
        for (size_t c = 0; c < draft->layouts.items[l].n_cuts; c++)
            draft->layouts.items[l].cuts[c].used = false;
    site->plan_id = max64(time(NULL), node->offer.cutting->plan_id + 1);
    site->pending_until = now_ms() + PATIENCE_MS;
    AUTO_FREE char *text = layouts_encode(&draft->layouts);
    json_t *annotations = json_pack("{ss so}", NODE_PLAN_SLICES, text, NODE_PLAN,
                                    json_sprintf("%" PRId64, site->plan_id));
    add_counts(annotations, draft);
    log_info("node %s: plan %" PRId64 ": %.600s", node->name, site->plan_id, text);
    ledger_expect_plan(&recut->control->ledger, node, &draft->layouts, site->plan_id);

    struct plan_write *write = NEW(plan_write);
    *write = (struct plan_write){recut, xstrdup(node->name)};
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s", node->name);
    kube_write(&recut->control->kube, "PATCH", path,
               json_pack("{s{ss so}}", "metadata", "resourceVersion", site->version, "annotations",
                         annotations),
               on_written, write);
}

static bool needs_initialising(const struct cutting *cutting)
{
    for (size_t l = 0; l < cutting->layouts.count; l++) {
        const struct layout *card = &cutting->layouts.items[l];
        if (card->healthy && card->n_profiles && !layouts_find(&cutting->plan, card->uuid))
            return true;
    }
    return false;
}

static void serve_waiting(void *arg, struct entry **waiting, size_t count)
{
    struct recut *recut = arg;
    AUTO_FREE struct draft *drafts = NULL;
    size_t n_drafts = 0;
    bool wanted = false;
    for (size_t i = 0; i < count; i++)
        wanted |= waiting[i]->pod->n_units > 0;
    for (const struct site *site = recut->sites; site; site = site->hh.next) {
        struct node *node = ledger_node(&recut->control->ledger, site->name);
        const struct cutting *cutting = node->offer.cutting;
        /* A plan whose write went astray is replaced, or the ledger would go on expecting it. */
        bool astray = !cutting->print && now_ms() >= site->pending_until;
        bool is_new = needs_initialising(cutting) || astray;
        if ((!wanted && !is_new) || now_ms() < max64(site->paused_until, site->unwritable_until) ||
            node_obstacle(node, now_ms())) {
            if (is_new)
                timer_set_by(recut->initialise, FIRST_PAUSE_MS);
            continue;
        }
        bool frozen = cutting->state == PLAN_PENDING && now_ms() < site->pending_until;
        if (cutting->state == PLAN_PENDING && !frozen && cutting->print)
            continue; /* its agent is slow, and says when it is done or has failed */
        struct draft *draft = APPEND(drafts, n_drafts);
        draft_start(draft, node, frozen);
        draft->changed = astray;
        draft->troubled = now_ms() < site->troubled_until ? &site->troubled : NULL;
        if (!frozen)
            draft_initialise(draft);
    }
    if (n_drafts)
        partition_plan(drafts, n_drafts, waiting, count);
    size_t n_frozen = 0;
    for (size_t d = 0; d < n_drafts; d++) {
        if (drafts[d].frozen) {
            drafts[n_frozen] = drafts[d];
            drafts[n_frozen++].frozen = false;
            continue;
        }
        if (drafts[d].changed)
            write_plan(recut, &drafts[d]);
        draft_done(&drafts[d]);
    }
    /* A pod that the plan after the one in flight would serve is not to preempt meanwhile. */
    if (n_frozen)
        partition_plan(drafts, n_frozen, waiting, count);
    while (n_frozen--)
        draft_done(&drafts[n_frozen]);
}

static void initialise(void *arg)
{
    struct recut *recut = arg;
    if (sync_may_act(recut->control))
        serve_waiting(recut, NULL, 0);
}

static void resume(void *arg)
{
    struct recut *recut = arg;
    timer_set_by(recut->initialise, 0);
}

static void note_troubled(struct site *site, const struct cutting *cutting)
{
    if (now_ms() >= site->troubled_until)
        strings_done(&site->troubled);
    site->troubled_until = now_ms() + 2 * (int64_t)LONGEST_PAUSE_MS;
    for (size_t l = 0; l < cutting->plan.count; l++) {
        const struct layout *planned = &cutting->plan.items[l],
                            *card = layouts_find(&cutting->layouts, planned->uuid);
        for (size_t c = 0; c < planned->n_cuts; c++)
            if (!layout_cut(card, planned->cuts[c].profile, planned->cuts[c].start) &&
                !strings_has(&site->troubled, planned->uuid))
                strings_add(&site->troubled, planned->uuid);
    }
}

static void follow_plan(struct recut *recut, struct site *site, const struct cutting *cutting)
{
    if (cutting->plan_id != site->plan_id) {
        site->plan_id = cutting->plan_id;
        site->pending_until = now_ms() + PATIENCE_MS;
    }
    if (cutting->state == PLAN_APPLIED) {
        site->failures = 0;
        site->paused_until = 0;
    } else if (cutting->state == PLAN_FAILED && site->failed_id != cutting->plan_id) {
        site->failed_id = cutting->plan_id;
        site->paused_until =
            now_ms() + backoff_ms(++site->failures, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
        recut->failed_plans++;
        note_troubled(site, cutting);
    }
}

static void node_changed(void *arg, const char *name, const json_t *object)
{
    struct recut *recut = arg;
    const struct node *node = ledger_node(&recut->control->ledger, name);
    const struct cutting *cutting = object && node ? node->offer.cutting : NULL;
    struct site *site = find_site(recut, name);
    if (!cutting && site) {
        HASH_DEL(recut->sites, site);
        free(site->name);
        free(site->version);
        strings_done(&site->troubled);
        json_decref(site->labels);
        free(site);
    }
    if (!cutting)
        return;
    if (!site) {
        site = NEW(site);
        site->name = xstrdup(name);
        HASH_ADD_KEYPTR(hh, recut->sites, site->name, strlen(name), site);
    }
    const char *version = json_text_at(object, "metadata", "resourceVersion");
    set_string(&site->version, version ? version : "");
    json_decref(site->labels);
    site->labels = json_incref(json_at(object, "metadata", "labels"));
    follow_plan(recut, site, cutting);
    /* Late enough that a batch for pods that wait for this node goes first. */
    if (needs_initialising(cutting))
        timer_set_by(recut->initialise, recut->control->ledger.unbound ? FIRST_PAUSE_MS : 100);
}

static int ask_for_slices(const struct recut *recut, const struct container_walk *walk,
                          const struct wishes *wishes, struct error *err)
{
    const struct settings *settings = &recut->control->settings;
    struct amounts amounts;
    struct request request;
    if (amounts_read(walk->container, settings, &amounts, err) < 0)
        return -1;
    amounts_complete(&amounts, settings);
    request_set_amounts(&request, &amounts, settings);
    if (!request.count)
        return 0;
    AUTO_FREE const struct node **nodes = NULL;
    size_t n_nodes = 0;
    for (const struct site *site = recut->sites; site; site = site->hh.next)
        if (pod_selects_node(walk->spec, site->name, site->labels))
            *APPEND(nodes, n_nodes) = ledger_node(&recut->control->ledger, site->name);
    const char *profile = partition_profile_for(nodes, n_nodes, &request, wishes);
    if (!profile)
        return error_set(err,
                         "container %.63s: " POD_MODE
                         " is mig, and no card on its nodes that are labelled " NODE_PARTITIONING
                         "=mig has a profile with %d%s of memory and %d%% of compute",
                         walk->name, request.memory ? request.memory : request.percent,
                         request.memory ? " MiB" : "%", request.cores);
    AUTO_FREE char *resource = xprintf(MIG_PREFIX "%s", profile);
    for (const char *const *list = (const char *const[]){"limits", "requests", NULL}; *list;
         list++) {
        json_t *resources = json_at(walk->container, "resources", *list);
        for (int i = 0; i < N_RESOURCES; i++)
            json_object_del(resources, settings->resources[i]);
        json_object_set_new(resources, resource, json_sprintf("%d", request.count));
    }
    return 0;
}

/* The slice is then sold under its one name, so kubelet cannot hand it out twice. */
static int mutate(void *arg, struct review *review, struct error *err)
{
    const struct control *control = ((struct recut *)arg)->control;
    const json_t *annotations = json_at(review->object, "metadata", "annotations");
    if (!streq(review->kind, "Pod") || review->old ||
        !streq(json_text_at(annotations, POD_MODE), "mig"))
        return 0;
    AUTO(wishes) wishes = {0};
    if (wishes_read(&wishes, annotations, &control->settings, err) < 0)
        return -1;
    for (struct container_walk walk = {.spec = json_at(review->object, "spec")};
         container_next(&walk);)
        if (ask_for_slices(arg, &walk, &wishes, err) < 0)
            return -1;
    return 0;
}

static void metrics(void *arg, struct buf *out)
{
    const struct recut *recut = arg;
    metric_single(out, "kerf_plans_total", "Plans for slices that were written to nodes.",
                  (double)recut->plans);
    metric_single(out, "kerf_plan_failures_total", "Plans that an agent could not apply.",
                  (double)recut->failed_plans);
}

static void *start(struct control *control, UNUSED struct error *err)
{
    struct recut *recut = NEW(recut);
    recut->control = control;
    recut->initialise = timer_new(initialise, recut);
    return recut;
}

const struct control_part slices_part = {.name = "slices",
                                         .start = start,
                                         .resume = resume,
                                         .node_changed = node_changed,
                                         .mutate = mutate,
                                         .serve_waiting = serve_waiting,
                                         .metrics = metrics};
