#include "features/usage/agent/measure.h"

#include "agent/backend.h"
#include "agent/claims.h"
#include "agent/local_pods.h"
#include "features/usage/model/settings.h"

struct measuring {
    const struct agent *agent;
    const struct node *node;
    struct node_report *report;
    struct report_pace *pace;
};

struct measured_pod *measured_pod_find(const struct node_report *report, const char *uid)
{
    for (size_t i = 0; i < report->n_pods; i++)
        if (streq(report->pods[i].uid, uid))
            return &report->pods[i];
    return NULL;
}

/* Adds one card to a reading. Returns false if the card has not answered lately. */
static bool read_card(const struct measuring *m, struct share_ref ref, int64_t mib, int64_t cores,
                      struct share_reading *reading)
{
    struct share_sample sample;
    const struct device *card = devices_find(&m->agent->cards, ref.card);
    if (!card || !m->agent->backend->sample_share(m->agent, ref, &sample))
        return false;
    reading->count++;
    reading->booked_mib = max64(reading->booked_mib, mib);
    reading->booked_cores = max64(reading->booked_cores, cores);
    reading->card_mib = max64(reading->card_mib, card->memory);
    reading->cards += booked_part(card, mib, cores);
    reading->used_mib = max64(reading->used_mib, min64((int64_t)(sample.bytes >> 20), MAX_MEMORY));
    reading->load = max64(reading->load, min64((int64_t)sample.load, 100));
    reading->launches = (int64_t)(((uint64_t)reading->launches + sample.launches) & INT64_MAX);
    reading->is_hidden |= sample.is_hidden;
    return true;
}

static void observe(const struct measuring *m, struct measured_pod *pod, const char *name,
                    const struct share_reading *reading)
{
    struct measured_share *share = NULL;
    for (size_t i = 0; i < pod->n_shares; i++)
        if (streq(pod->shares[i].name, name))
            share = &pod->shares[i];
    if (!share) {
        share = APPEND(pod->shares, pod->n_shares);
        share->name = xstrdup(name);
    }
    struct totals_row *row = totals_need(
        &m->report->days[0], (struct row_heading){pod->namespace, NULL, pod->labels, pod->kind});
    pace_note(m->pace, meter_observe(share, reading, m->report->at, &row->sums), 0);
}

static void measure_container(const struct measuring *m, const struct pod *pod,
                              const struct request *request, struct measured_pod *measured)
{
    struct share_reading reading = {0};
    for (size_t i = 0; i < pod->allocated.count; i++) {
        const struct device_allocation *share = &pod->allocated.items[i];
        struct share_ref ref = {share->uuid, pod->uid, request->container, NULL};
        if (share->position == request->position &&
            !read_card(m, ref, share->memory, share->cores, &reading))
            return;
    }
    if (reading.count)
        observe(m, measured, request->container, &reading);
}

/* A claim that pods share is counted for the first of them that is live. */
static bool holds_claim(const struct agent *agent, const struct pod *pod,
                        const struct prepared_claim *claim)
{
    for (size_t i = 0; i < claim->pods.count; i++)
        if (local_pods_find(agent, claim->pods.items[i]))
            return streq(claim->pods.items[i], pod->uid);
    return false;
}

static int64_t claimed_cores(const struct claimed_device *device)
{
    return device->claim->revocable ? 0 : device->cores;
}

static void measure_claim(const struct measuring *m, const struct prepared_claim *claim,
                          struct measured_pod *measured)
{
    struct share_reading reading = {0};
    for (size_t i = 0; i < claim->n_devices; i++) {
        const struct claimed_device *device = &claim->devices[i];
        struct share_ref ref = {.card = device->card, .claim_key = device->key};
        if (claimed_is_share(device) &&
            !read_card(m, ref, device->memory, claimed_cores(device), &reading))
            return;
    }
    AUTO_FREE char *name = xprintf("claim/%s", claim->name);
    if (reading.count)
        observe(m, measured, name, &reading);
}

static void add_claimed(const struct node *node, const struct prepared_claim *claim,
                        struct booked *booked)
{
    for (size_t i = 0; i < claim->n_devices; i++) {
        const struct claimed_device *device = &claim->devices[i];
        const struct device *card = devices_find(node_cards(node), device->card);
        if (device->admin_access)
            continue;
        if (!card)
            card = devices_find(&node->resources.parent_cards, device->card);
        booked->cards += booked_part(card, device->memory, claimed_cores(device));
        booked->mib += device->memory;
    }
}

static struct measured_pod *need_pod(const struct measuring *m, const struct pod *pod)
{
    struct measured_pod *measured = measured_pod_find(m->report, pod->uid);
    if (!measured) {
        measured = APPEND(m->report->pods, m->report->n_pods);
        *measured = (struct measured_pod){.uid = xstrdup(pod->uid),
                                          .namespace = xstrdup(pod->namespace),
                                          .name = xstrdup(pod->name)};
        pace_note(m->pace, ROUTINE, PACE_FOR_START);
    }
    free(measured->labels);
    measured->labels = booked_labels(pod, usage_label_keys(&m->agent->settings));
    measured->since = booked_since(pod);
    measured->ended = 0;
    pace_note(m->pace, ROUTINE, 0);
    return measured;
}

static void measure_pod(const struct measuring *m, const struct pod *pod)
{
    struct booked booked = booked_by(pod, m->node);
    enum booked_kind kind = booked_kind_of(pod);
    for_each_claim (claim, m->agent) {
        if (!holds_claim(m->agent, pod, claim))
            continue;
        add_claimed(m->node, claim, &booked);
        kind = claim->revocable ? BOOKED_LOAN : BOOKED_CLAIM;
    }
    if (!booked.cards && !booked.mib)
        return;
    struct measured_pod *measured = need_pod(m, pod);
    measured->booked = booked;
    measured->kind = kind;
    if (pod->pending) /* a pod that is pulling its image is not idle */
        return;
    for (size_t i = 0; pod_has_shares(pod) && i < pod->n_requests; i++)
        if (pod->requests[i].kind != CONTAINER_INIT)
            measure_container(m, pod, &pod->requests[i], measured);
    for_each_claim (claim, m->agent)
        if (holds_claim(m->agent, pod, claim))
            measure_claim(m, claim, measured);
}

void measure_node(const struct agent *agent, const struct node *node, struct node_report *report,
                  struct report_pace *pace, int64_t now)
{
    const struct measuring m = {agent, node, report, pace};
    /* A pod that went while no agent watched is counted for as long as one is sure of it. */
    int64_t ended = report->at;
    meter_advance(report, now);
    for (size_t i = 0; i < report->n_pods; i++) {
        struct measured_pod *pod = &report->pods[i];
        if (pod->ended || local_pods_find(agent, pod->uid))
            continue;
        pod->ended = ended;
        pace_note(pace, NOTABLE, PACE_FOR_END);
    }
    for_each_local_pod (pod, agent)
        measure_pod(&m, pod);
}
