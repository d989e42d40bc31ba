#include "features/dra/inspect/why.h"

#include "core/names.h"
#include "features/dra/model/claims.h"

static void describe_use(struct buf *text, const struct pod_info *info, const struct claim *claim)
{
    AUTO(buf) devices = {0};
    for (size_t i = 0; i < claim->booking.count; i++)
        buf_join(&devices, ", ", claim->booking.devices[i].name);
    buf_printf(text, ". Its ResourceClaim %s ", claim_name(claim));
    if (!claim->is_allocated)
        buf_printf(text, "is not allocated, so it cannot start: make the pod again with no "
                         "nodeName and no schedulerName");
    else if (claim->booking.devices->admin_access)
        buf_printf(text, "has admin access to %s", devices.data);
    else if (claim->holder && claim->holder != info)
        buf_printf(text, "has %s, which it shares with the pod %s; the booking counts there",
                   devices.data, claim->holder->pod->name);
    else
        buf_printf(text, "has %s", devices.data);
}

static bool was_refused_by_allocator(const json_t *report)
{
    return strstr(text_or(json_text_at(report, "scheduler"), ""), "cannot allocate all claims");
}

static void explain_claims(const struct ledger *ledger, const struct settings *settings,
                           const json_t *object, json_t *report)
{
    const struct pod_info *info =
        ledger_pod(ledger, text_or(json_text_at(object, "metadata", "uid"), ""));
    const struct pod_claims *claims = info ? pod_claims_of(info->pod) : NULL;
    const char *scheduler = json_text_at(object, "spec", "schedulerName");
    if (!claims)
        return;
    AUTO(buf) text = {0};
    bool has_own = false;
    buf_printf(&text, "%s", json_text_at(report, "summary"));
    for_each_use (use, claims) {
        if (!(claim_owners(claims->state, use->claim) & OWNER_KERF))
            continue;
        has_own = true;
        if (info->pod->node)
            describe_use(&text, info, use->claim);
    }
    if (has_own && !info->pod->node && !scheduler_is_kerfs(scheduler, settings)) {
        buf_clear(&text);
        buf_printf(&text,
                   "waits for %s, but only kerf's scheduler allocates its claim: make the pod "
                   "again, with no schedulerName",
                   text_or(scheduler, "its scheduler"));
    } else if (has_own && was_refused_by_allocator(report)) {
        buf_printf(&text,
                   ". It has a schedulerName that ends in " CLAIMS_PROFILE ", in which "
                   "kube-scheduler takes a card with any claim to be full. If all its claims are "
                   "kerf's, it came before them: make the pod again");
    }
    json_object_set_new(report, "summary", json_string(text.data));
}

void claims_explain_pod(struct cluster *cluster, const json_t *object, json_t *report)
{
    explain_claims(&cluster->ledger, &cluster->settings, object, report);
}

/* A pod's claims, and the pods that share them, are all of its own namespace. */
void claims_explain_confined(const struct confinement *scope, const json_t *object, json_t *report)
{
    explain_claims(scope->ledger, scope->settings, object, report);
}
