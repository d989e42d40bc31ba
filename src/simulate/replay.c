#include "simulate/replay.h"

#include <time.h>

#include "base/hash.h"
#include "plan/place.h"
#include "simulate/csv.h"

struct dice {
    uint64_t seed, rolls;
};

static size_t roll(struct dice *dice, size_t sides)
{
    return hash_number(dice->seed, dice->rolls++) % sides;
}

static double demand_of(const struct workload *workload, size_t job)
{
    return workload_demand(workload, workload->jobs[job].pod);
}

static int add_copies(struct arrivals *arrivals, const struct workload *workload, double wanted,
                      struct dice *dice, struct error *err)
{
    if (!workload->n_jobs || arrivals->demand <= 0)
        return error_set(err, "--inflate: no pod asks for a card");
    AUTO_FREE uint32_t *copies = xcalloc(workload->n_jobs, sizeof *copies);
    for (;;) {
        size_t job = roll(dice, workload->n_jobs);
        if (arrivals->demand + demand_of(workload, job) > wanted)
            return 0;
        if (arrivals->count >= MAX_JOBS)
            return error_set(err, "--inflate: that takes more than %d pods", MAX_JOBS);
        *APPEND(arrivals->items, arrivals->count) = (struct arrival){(uint32_t)job, ++copies[job]};
        arrivals->demand += demand_of(workload, job);
    }
}

int arrivals_make(struct arrivals *arrivals, const struct workload *workload, uint64_t seed,
                  double inflate, struct error *err)
{
    struct dice dice = {hash_number(0, seed), 0};
    for (size_t i = 0; i < workload->n_jobs; i++) {
        struct arrival *last = APPEND(arrivals->items, arrivals->count);
        struct arrival *other = seed ? &arrivals->items[roll(&dice, i + 1)] : last;
        *last = *other;
        *other = (struct arrival){(uint32_t)i, 0};
        arrivals->demand += demand_of(workload, i);
    }
    double wanted = inflate * (double)workload->n_cards;
    if (inflate <= 0)
        return 0;
    if (arrivals->demand <= wanted)
        return add_copies(arrivals, workload, wanted, &dice, err);
    while (arrivals->count && arrivals->demand > wanted)
        arrivals->demand -= demand_of(workload, arrivals->items[--arrivals->count].job);
    return 0;
}

void arrivals_done(struct arrivals *arrivals)
{
    free(arrivals->items);
    *arrivals = (struct arrivals){0};
}

static struct node *add_node(struct ledger *ledger, const struct machine *machine)
{
    const struct cards *cards = &machine->offer.cards;
    struct offer offer = {.host = machine->offer.host, .device_ids = INT32_MAX, .served = true};
    for (size_t i = 0; i < cards->count; i++)
        cards_add(&offer.cards, cards->items[i]);
    if (machine->offer.links) {
        size_t size = cards->count * cards->count * sizeof *offer.links;
        offer.links = memcpy(xcalloc(size, 1), machine->offer.links, size);
    }
    ledger_put_node(ledger, machine->name, &offer);
    return ledger_node(ledger, machine->name);
}

static struct pod *new_pod(const struct job *job, size_t number, const struct settings *settings)
{
    struct pod *pod = NEW(pod);
    *pod = (struct pod){.uid = xprintf("%zu", number),
                        .namespace = xstrdup("simulated"),
                        .host = job->pod->host,
                        .wishes = NEW(wishes)};
    for (size_t i = 0; i < job->pod->n_requests; i++) {
        struct request *request = APPEND(pod->requests, pod->n_requests);
        *request = job->pod->requests[i];
        request->container = NULL;
    }
    struct error err;
    if (wishes_read(pod->wishes, job->annotations, settings, &err) < 0)
        pod->fault = xstrdup(err.text);
    return pod;
}

/* The nodes, with what kube-scheduler knows of them. */
struct cluster {
    struct ledger ledger;
    struct node **nodes, **feasible;
    struct host *spare;
    size_t n_nodes;
};

/* As in a real cluster, kerf is shown only the nodes that have the processors and the memory. */
static const struct booking *offer_pod(struct cluster *cluster, struct pod *pod)
{
    struct entry *entry = ledger_put_pod(&cluster->ledger, pod);
    for (size_t i = 0; i < cluster->n_nodes; i++) {
        struct host spare = cluster->spare[i];
        bool fits = (pod->host.cpu <= spare.cpu) & (pod->host.memory <= spare.memory);
        cluster->feasible[i] = fits ? cluster->nodes[i] : NULL;
    }
    AUTO(grants) grants = {0};
    struct placing placing = placing_of(&cluster->ledger, entry, 0);
    struct node *node =
        pod->fault ? NULL : place_pod(&placing, cluster->feasible, cluster->n_nodes, &grants);
    if (!node) {
        ledger_remove_pod(&cluster->ledger, pod->uid);
        return NULL;
    }
    const struct booking *booking = ledger_hold(&cluster->ledger, entry, node, &grants, FOREVER);
    size_t chosen = 0;
    while (cluster->nodes[chosen] != node)
        chosen++;
    cluster->spare[chosen] = node_spare(node);
    return booking;
}

static double cards_held(const struct booking *booking)
{
    const struct cards *cards = &booking->node->offer.cards;
    double held = 0;
    for (size_t i = 0; i < cards->count; i++)
        held += (double)booking_load(booking, cards->items[i].uuid).memory /
                (double)max64(cards->items[i].memory, 1);
    return held;
}

static void write_placement(struct buf *out, const char *name, uint32_t copy,
                            const struct booking *booking)
{
    AUTO_FREE char *unique = copy ? xprintf("%s#%u", name, copy) : xstrdup(name);
    csv_add_cell(out, unique);
    buf_add(out, ",", 1);
    csv_add_cell(out, booking ? booking->node->name : "");
    buf_add(out, ",", 1);
    const char *separator = "";
    for (size_t i = 0; booking && i < booking->node->offer.cards.count; i++) {
        const struct card *card = &booking->node->offer.cards.items[i];
        if (booking_load(booking, card->uuid).slots) {
            buf_printf(out, "%s%d", separator, card->index);
            separator = "|";
        }
    }
    buf_add(out, "\n", 1);
}

void replay_run(const struct replay *replay, struct outcome *ret)
{
    const struct workload *workload = replay->workload;
    const struct arrivals *arrivals = replay->arrivals;
    clock_t start = clock();
    size_t n_nodes = workload->n_machines, step = 1;
    AUTO_FREE struct node **nodes = xcalloc(2 * n_nodes, sizeof(struct node *));
    AUTO_FREE struct host *spare = xcalloc(n_nodes, sizeof *spare);
    struct cluster cluster = {
        .nodes = nodes, .feasible = nodes + n_nodes, .spare = spare, .n_nodes = n_nodes};
    for (size_t i = 0; i < n_nodes; i++) {
        nodes[i] = add_node(&cluster.ledger, &workload->machines[i]);
        spare[i] = node_spare(nodes[i]);
    }

    *ret = (struct outcome){.figures.offered = (double)arrivals->count};
    double allocated = 0;
    for (size_t i = 0; i < arrivals->count; i++) {
        const struct job *job = &workload->jobs[arrivals->items[i].job];
        const struct booking *booking = offer_pod(&cluster, new_pod(job, i, replay->settings));
        ret->figures.demand += workload_demand(workload, job->pod);
        ret->figures.placed += booking != NULL;
        for (; step < CURVE_STEPS &&
               arrivals->demand * (double)step / CURVE_STEPS < ret->figures.demand;
             step++)
            ret->curve[step] = allocated;
        allocated += booking ? cards_held(booking) : 0;
        if (replay->placements)
            write_placement(replay->placements, job->pod->name, arrivals->items[i].copy, booking);
        if (replay->progress && i % 256 == 0)
            replay->progress(replay->arg, (double)i / (double)arrivals->count);
    }
    while (step <= CURVE_STEPS)
        ret->curve[step++] = allocated;
    for (size_t i = 0; i < n_nodes; i++)
        figures_count(&ret->figures, &nodes[i]->offer.cards);
    ledger_done(&cluster.ledger);
    ret->cpu_seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
}
