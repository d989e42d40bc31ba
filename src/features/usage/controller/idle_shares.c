#include "features/usage/controller/idle_shares.h"

#include "core/idle.h"
#include "features/usage/model/names.h"
#include "features/usage/plan/meter.h"
#include "features/usage/store/store.h"

static void put_report(void *arg, const struct stored_report *stored)
{
    const struct control *control = arg;
    const struct node_report *report = stored->report;
    struct node *node = ledger_node(&control->ledger, stored->node);
    if (!node)
        return;
    idle_shares_reset(node, report ? report->at : 0);
    for (size_t i = 0; report && i < report->n_pods; i++) {
        const struct measured_pod *pod = &report->pods[i];
        for (size_t k = 0; !pod->ended && k < pod->n_shares; k++) {
            const struct measured_share *share = &pod->shares[k];
            int64_t peak = max64(share->peak_today, share->peak_yesterday);
            /* A share whose card has stopped answering may be at work. */
            if (share_is_idle(share) && report->at - share->sampled_at < LONG_IDLE_MS)
                idle_shares_add(
                    node, pod->uid, share->name,
                    (struct idle_share){share->active_at, (int32_t)share->used_mib, (int32_t)peak});
        }
    }
}

static void lease_changed(void *arg, const char *key, json_t *lease)
{
    const char *name = basename(key);
    if (lease)
        store_visit_report(lease, put_report, arg);
    else if (text_starts(name, REPORT_PREFIX))
        put_report(arg, &(struct stored_report){.node = name + strlen(REPORT_PREFIX)});
}

/* Records that no report renews run out by themselves, so the informer need keep no keys. */
static void no_keys(UNUSED void *arg, UNUSED informer_key_fn *visit, UNUSED void *context)
{
}

void idle_shares_follow(struct control *control)
{
    AUTO_FREE char *path = store_reports_path(control->options.namespace);
    const struct informer_spec spec = {.query = {path, NULL, stored_report_mask},
                                       .changed = lease_changed,
                                       .each_key = no_keys,
                                       .arg = control};
    informer_start(&control->kube, &spec);
}
