#include "features/loan/agent/agent.h"

#include <assert.h>

#include "agent/backend.h"
#include "agent/claims.h"
#include "agent/local_pods.h"
#include "agent/node.h"
#include "base/duration.h"
#include "base/metrics.h"
#include "features/loan/agent/idle_detector.h"
#include "features/loan/model/names.h"
#include "net/loop.h"
#include "vendor/nvidia/public/settings.h"

enum { CHECK_MS = 1000 };

struct lendable_card {
    char *uuid;
    struct idle_status status;
};

struct idle_cards {
    struct agent *agent;
    int64_t wait_ms;
    struct lendable_card *cards; /* one for each card that was on offer at the last check */
    size_t n_cards;
    struct timer *check;
};

static const char *lend_after = "30s";

const struct flag loan_agent_flags[] = {
    {"lend-after", "TIME", "lend a card once its owners have been idle this long", &lend_after,
     NULL},
    {0},
};

static const struct state_type detector_state = {.size = sizeof(struct idle_detector)};

static void card_sampled(struct states *card, const struct card_activity *activity, int64_t now)
{
    idle_detector_observe(states_need(card, &detector_state), activity, now);
}

/* The card must have been sampled. */
static const struct idle_detector *detector_of(const struct states *card)
{
    const struct idle_detector *detector = states_find(card, &detector_state);
    assert(detector);
    return detector;
}

static bool pauses_revocable(const struct states *card, int64_t now)
{
    return !idle_detector_lets_loans_run(detector_of(card), now);
}

static bool has_compute_to_lend(const struct agent *agent, const char *uuid)
{
    /* If more memory is sold than the card has, the memory that a loan booked may not be there. */
    if (nvidia_settings(&agent->settings)->memory_scaling > 1)
        return false;
    for_each_local_pod (pod, agent)
        if (device_allocations_sum(&pod->allocated, uuid, pod->started).cores)
            return true;
    return prepared_claims_sum(agent, uuid).cores > 0;
}

/* Returns true if the card has become idle, or is no longer. */
static bool check_card(const struct idle_cards *idle, struct lendable_card *card)
{
    const struct agent *agent = idle->agent;
    const struct idle_detector *detector = NULL;
    struct device_sample sample;
    if (agent->backend->sample(agent, card->uuid, NULL, &sample) &&
        has_compute_to_lend(agent, card->uuid))
        detector = detector_of(sample.states);
    return idle_status_update(&card->status, detector, idle->wait_ms, now_ms());
}

/* Takes the card's record out of `old`, or begins a new record. */
static struct lendable_card carry_over(struct lendable_card *old, size_t n_old, const char *uuid)
{
    for (size_t i = 0; i < n_old; i++)
        if (streq(old[i].uuid, uuid))
            return (struct lendable_card){MOVE(old[i].uuid), old[i].status};
    return (struct lendable_card){.uuid = xstrdup(uuid)};
}

/* Brings the records in step with the cards on offer. Returns true if an idle card has left. */
static bool follow_inventory(struct idle_cards *idle)
{
    const struct devices *inventory = &idle->agent->cards;
    AUTO_FREE struct lendable_card *old = MOVE(idle->cards);
    size_t n_old = idle->n_cards;
    idle->n_cards = 0;
    for (size_t i = 0; i < inventory->count; i++)
        *APPEND(idle->cards, idle->n_cards) = carry_over(old, n_old, inventory->items[i].uuid);

    bool idle_card_left = false;
    for (size_t i = 0; i < n_old; i++) {
        if (old[i].uuid && old[i].status.is_idle)
            idle_card_left = true;
        free(old[i].uuid);
    }
    return idle_card_left;
}

static void check_cards(void *arg)
{
    struct idle_cards *idle = arg;
    bool changed = follow_inventory(idle);
    for (size_t i = 0; i < idle->n_cards; i++)
        if (check_card(idle, &idle->cards[i]))
            changed = true;
    if (changed)
        node_publish(idle->agent);
    timer_set(idle->check, CHECK_MS);
}

static void *start(struct agent *agent, struct error *err)
{
    int32_t seconds;
    if (!duration_parse(lend_after, &seconds) || !seconds) {
        error_write(err, "--lend-after (at least 1s) must be a time such as 30s or 1h30m, of at "
                         "most 277h");
        return NULL;
    }
    struct idle_cards *idle = NEW(idle_cards);
    idle->agent = agent;
    idle->wait_ms = seconds * 1000L;
    idle->check = timer_new(check_cards, idle);
    return idle;
}

static void take_over(void *state)
{
    struct idle_cards *idle = state;
    timer_set(idle->check, 0);
}

static void annotate(void *state, json_t *annotations)
{
    const struct idle_cards *idle = state;
    AUTO(buf) uuids = {0};
    for (size_t i = 0; i < idle->n_cards; i++)
        if (idle->cards[i].status.is_idle)
            buf_join(&uuids, ",", idle->cards[i].uuid);
    json_object_set_new(annotations, NODE_IDLE, json_pack("s?", uuids.data));
}

static void write_metrics(void *state, struct buf *out)
{
    const struct idle_cards *idle = state;
    int n_idle = 0, n_loans = 0;
    for (size_t i = 0; i < idle->n_cards; i++)
        if (idle->cards[i].status.is_idle)
            n_idle++;
    for_each_local_pod (pod, idle->agent)
        if (pod->allocated.revocable)
            n_loans++;
    for_each_claim (claim, idle->agent)
        if (claim->revocable)
            n_loans++;
    metric_single(out, "kerf_lending_idle_cards", "Cards that are booked and idle.", n_idle);
    metric_single(out, "kerf_lending_loans", "Pods that borrow GPU time.", n_loans);
}

const struct agent_hooks loan_agent = {
    .start = start,
    .take_over = take_over,
    .annotate = annotate,
    .metrics = write_metrics,
    .card_sampled = card_sampled,
    .pauses_revocable = pauses_revocable,
};
