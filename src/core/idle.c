#include "core/idle.h"

#include "base/hash.h"

enum { MIB_STEP = 16, STALE_MS = 2 * IDLE_REPORT_MS };

/* Every pod of a large cluster may have one, so it is small. */
struct idle_record {
    uint64_t key;
    uint32_t since;      /* seconds */
    uint16_t used, peak; /* in steps */
};

static uint64_t key_of(const char *uid, const char *container)
{
    return hash_text(hash_text(0, uid), container);
}

static uint16_t steps_of(int64_t mib)
{
    return (uint16_t)min64((max64(mib, 0) + MIB_STEP - 1) / MIB_STEP, UINT16_MAX);
}

void idle_shares_reset(struct node *node, int64_t reported_at)
{
    free(MOVE(node->idle.records));
    node->idle.count = 0;
    node->idle.reported_at = (uint32_t)(reported_at / 1000);
}

void idle_shares_add(struct node *node, const char *uid, const char *container,
                     struct idle_share share)
{
    node->idle.records =
        xrealloc(node->idle.records, node->idle.count + 1, sizeof *node->idle.records);
    node->idle.records[node->idle.count++] =
        (struct idle_record){key_of(uid, container), (uint32_t)(share.since / 1000),
                             steps_of(share.used_mib), steps_of(share.peak_mib)};
}

bool idle_share_of(const struct pod_info *info, const char *container, int64_t now, int64_t wall,
                   struct idle_share *ret)
{
    if (!info->pod->node || !info->allocations)
        return false;
    const struct node *node = info->allocations->node;
    bool is_away = node->agent_until <= now || node->agent_unready;
    if (is_away || wall - node->idle.reported_at * INT64_C(1000) > STALE_MS)
        return false;
    uint64_t key = key_of(info->pod->uid, container);
    for (uint32_t i = 0; i < node->idle.count; i++) {
        const struct idle_record *record = &node->idle.records[i];
        if (record->key != key)
            continue;
        *ret = (struct idle_share){record->since * INT64_C(1000), record->used * MIB_STEP,
                                   record->peak * MIB_STEP};
        return true;
    }
    return false;
}
