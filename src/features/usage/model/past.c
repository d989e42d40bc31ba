#include "features/usage/model/past.h"

#include <utlist.h>

#include "base/hash.h"
#include "features/usage/model/settings.h"

/* A claim that shows up this soon after its pod's bind was the pod's from the start. */
enum { CLAIM_LAG_MS = 5000 };

struct past_bookings {
    const struct settings *settings;
    int64_t (*clock)(void);
    struct past_booking *records;
    size_t count;
};

static void drop_oldest(struct past_bookings *past)
{
    struct past_booking *record = past->records;
    DL_DELETE(past->records, record);
    past->count--;
    free(record->namespace);
    free(record->labels);
    free(record);
}

static void past_bookings_done(void *arg)
{
    struct past_bookings *past = arg;
    while (past->records)
        drop_oldest(past);
}

static const struct state_type past_type = {.size = sizeof(struct past_bookings),
                                            .done = past_bookings_done};

/* Returns what was noted before, less what the pod has now. */
static struct booked note_booked(struct pod_info *info)
{
    struct booked now = {0};
    if (info->allocations)
        now = booked_by(info->pod, info->allocations->node);
    struct booked fall = {info->counted_cards - now.cards, info->counted_mib - now.mib};
    info->counted_cards = (int32_t)now.cards;
    info->counted_mib = (int32_t)now.mib;
    return fall;
}

void past_start(struct ledger *ledger, const struct settings *settings, int64_t (*clock)(void))
{
    struct past_bookings *past = states_need(&ledger->states, &past_type);
    past->settings = settings;
    past->clock = clock;
    for (struct pod_info *info = ledger->pod_infos; info; info = info->hh.next)
        if (info->pod->node)
            note_booked(info);
}

void past_note_change(struct ledger *ledger, struct pod_info *info,
                      UNUSED struct device_amounts before)
{
    const struct pod *pod = info->pod;
    if (ledger->n_snapshots || ledger->is_ending || !pod->node)
        return;
    struct past_bookings *past = states_find(&ledger->states, &past_type);
    if (!past)
        return;
    bool had_nothing = !info->counted_cards && !info->counted_mib;
    struct booked fall = note_booked(info);
    if (!fall.cards && !fall.mib)
        return;
    int64_t now = past->clock(), since = booked_since(pod);
    bool takes_claim_over = pod->rules && now - since > CLAIM_LAG_MS;
    if (had_nothing && !takes_claim_over)
        return;
    while (past->records &&
           (past->count >= MOST_PAST_BOOKINGS || now - past->records->to > PAST_KEPT_MS))
        drop_oldest(past);
    struct past_booking *record = NEW(past_booking);
    *record = (struct past_booking){.uid = hash_text(0, pod->uid),
                                    .namespace = xstrdup(pod->namespace),
                                    .labels = booked_labels(pod, usage_label_keys(past->settings)),
                                    .kind = booked_kind_of(pod),
                                    .amount = fall,
                                    .from = since,
                                    .to = now};
    DL_APPEND(past->records, record);
    past->count++;
}

const struct past_booking *past_first(const struct ledger *ledger)
{
    const struct past_bookings *past = states_find(&ledger->states, &past_type);
    if (!past)
        return NULL;
    return past->records;
}

bool past_knows_pod(const struct ledger *ledger, const char *uid)
{
    if (ledger_pod(ledger, uid))
        return true;
    uint64_t hash = hash_text(0, uid);
    for (const struct past_booking *record = past_first(ledger); record; record = record->next)
        if (record->uid == hash)
            return true;
    return false;
}
