#include "agent/checkpoint.h"
#include "agent/slices/slices.h"
#include "base/log.h"
#include "model/names.h"

enum { VET_AGAIN_MS = 250 };

/* What the live pods have, by the watch or by a fresh list. */
struct claims {
    struct strings pods;     /* their UIDs */
    struct strings booked;   /* by cut_id() */
    struct strings assigned; /* kubelet's IDs */
};

struct vetting {
    struct slices *slices;
    struct claims claims;
};

static void claims_done(struct claims *claims)
{
    strings_done(&claims->pods);
    strings_done(&claims->booked);
    strings_done(&claims->assigned);
}

char *slice_device_id(const struct layout *layout, const struct cut *cut)
{
    return cut->uuid ? xstrdup(cut->uuid) : cut_id(layout, cut);
}

static void add_pod(struct claims *claims, const struct pod *pod)
{
    strings_add(&claims->pods, pod->uid);
    for (size_t i = 0; pod->n_units && i < pod->grants.count; i++)
        strings_add(&claims->booked, pod->grants.items[i].uuid);
}

/* The checkpoint keeps the entries of pods that have ended until the next pod comes. */
static void add_checkpoint(struct claims *claims, const struct admission *kubelet)
{
    for (size_t s = 0; s < kubelet->n_served; s++) {
        const struct served *served = &kubelet->served[s];
        for (size_t i = 0; i < served->ids.count && strings_has(&claims->pods, served->uid); i++)
            strings_add(&claims->assigned, served->ids.items[i]);
    }
}

static bool is_assigned(const struct claims *claims, const struct stock *stock,
                        const struct cut *cut)
{
    const struct layout *layout = stock->now.layouts.items;
    const char *holder = stock->seats[cut->start].holder;
    AUTO_FREE char *id = cut_id(layout, cut);
    bool assigned =
        strings_has(&claims->assigned, id) || (holder && strings_has(&claims->pods, holder));
    for (size_t i = 0; !layout->mps && i < stock->now.instances[cut->start].uuids.count; i++)
        assigned |= strings_has(&claims->assigned, stock->now.instances[cut->start].uuids.items[i]);
    return assigned;
}

/* A booking of what is no whole slice is best served by making it anew. */
static bool is_booked(const struct claims *claims, const struct layout *layout,
                      const struct cut *cut)
{
    AUTO_FREE char *id = cut_id(layout, cut);
    return (layout->mps || cut->uuid) && strings_has(&claims->booked, id);
}

void claims_mark(struct slices *slices, const struct admission *kubelet)
{
    AUTO(claims) claims = {0};
    for (const struct resident *resident = slices->agent->residents; resident;
         resident = resident->hh.next)
        add_pod(&claims, resident->pod);
    add_checkpoint(&claims, kubelet);
    for_each_stock(stock, slices)
    {
        struct layout *layout = stock->now.layouts.items;
        stock->taken = 0;
        for_each_cut(cut, layout)
        {
            struct seat *seat = &stock->seats[cut->start];
            seat->assigned = is_assigned(&claims, stock, cut);
            cut->used = seat->assigned || seat->busy || !(layout->mps || cut->uuid);
            if (seat->assigned || seat->busy || is_booked(&claims, layout, cut))
                stock->taken |= start_bit(cut);
        }
    }
}

static void on_pod(void *arg, json_t *object)
{
    struct vetting *vetting = arg;
    struct pod *pod = pod_read(object, &vetting->slices->agent->settings);
    if (pod)
        add_pod(&vetting->claims, pod);
    pod_free(pod);
}

/* A slice that is not cleared is vetted again, until the watch shows its pod and the plan fails. */
static void on_pods(void *arg, const struct kube_list_end *end)
{
    AUTO_FREE struct vetting *vetting = arg;
    struct slices *slices = vetting->slices;
    AUTO(claims) claims = vetting->claims;
    AUTO(admission) kubelet = {0};
    struct error err = end->reply.why;
    bool known =
        end->reply.ok && checkpoint_read(&kubelet, slices->agent->plugin_dir, NULL, &err) == 0;
    if (!known)
        log_warn("cannot tell whether slices are free: %s", err.text);
    add_checkpoint(&claims, &kubelet);
    for_each_stock(stock, slices)
    {
        for_each_cut(cut, stock_layout(stock))
        {
            struct seat *seat = &stock->seats[cut->start];
            if (seat->stage != STAGE_VETTING)
                continue;
            bool unclaimed = known && !is_assigned(&claims, stock, cut) &&
                             !is_booked(&claims, stock_layout(stock), cut);
            seat->stage = unclaimed ? STAGE_CLEARED : STAGE_WITHDRAWN;
            if (!unclaimed)
                slices->vet_at = now_ms() + (known ? VET_AGAIN_MS : GPU_CHECK_MS);
        }
    }
    slices->vetting = NULL;
    slices_wake(slices, 0);
}

void claims_vet(struct slices *slices)
{
    if (slices->vetting)
        return;
    if (now_ms() < slices->vet_at) {
        slices_wake(slices, slices->vet_at - now_ms());
        return;
    }
    bool any = false;
    for_each_stock(stock, slices)
    {
        for_each_cut(cut, stock_layout(stock))
        {
            struct seat *seat = &stock->seats[cut->start];
            if (seat->stage == STAGE_WITHDRAWN && !seat->registered) {
                seat->stage = STAGE_VETTING;
                any = true;
            }
        }
    }
    if (!any)
        return;
    slices->vetting = NEW(vetting);
    slices->vetting->slices = slices;
    AUTO_FREE char *fields = xprintf("spec.nodeName=%s," LIVE_PODS, slices->agent->options.node);
    struct kube_query query = {"/api/v1/pods", fields, pod_shape};
    kube_list(&slices->agent->kube, &query, on_pod, on_pods, slices->vetting);
}

/* Every plugin's ID for a card, or for a part of one that is not MIG, starts with its UUID. */
bool claims_card_is_shared(const struct slices *slices, const char *uuid,
                           const struct admission *kubelet)
{
    const struct agent *agent = slices->agent;
    for (const struct resident *resident = agent->residents; resident; resident = resident->hh.next)
        if (grants_load(&resident->pod->grants, uuid, false).slots)
            return true;
    for (size_t s = 0; kubelet && s < kubelet->n_served; s++) {
        const struct served *served = &kubelet->served[s];
        /* A share of kerf's is of the card that its booking names, whatever its ID. */
        for (size_t i = 0; !served->stamp && i < served->ids.count; i++)
            if (text_starts(served->ids.items[i], uuid) && residents_find(agent, served->uid))
                return true;
    }
    return false;
}

static bool is_served(const struct admission *kubelet, const struct pod *pod,
                      const struct request *unit)
{
    for (size_t s = 0; s < kubelet->n_served; s++) {
        const struct served *served = &kubelet->served[s];
        if (streq(served->uid, pod->uid) && streq(served->container, unit->container) &&
            streq(served->resource, unit->resource))
            return true;
    }
    return false;
}

bool claims_await_admission(const struct slices *slices)
{
    AUTO(admission) kubelet = {0};
    struct error ignored;
    checkpoint_read(&kubelet, slices->agent->plugin_dir, NULL, &ignored);
    for (const struct resident *resident = slices->agent->residents; resident;
         resident = resident->hh.next) {
        const struct pod *pod = resident->pod;
        for (size_t i = 0; pod->grants.count && !pod->admitted && i < pod->n_units; i++)
            if (resource_profile(pod->units[i].resource) &&
                !is_served(&kubelet, pod, &pod->units[i]))
                return true;
    }
    return false;
}
