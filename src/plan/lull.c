#include "plan/lull.h"

enum { HOLD_MS = 1500, NOISE_PERCENT = 2, MOST_RELAPSES = 4, LASTING_WAITS = 10 };

bool lull_lets_loans_run(const struct lull *lull, int64_t now)
{
    return !lull->busy_at || now - lull->busy_at > HOLD_MS;
}

/* Without each process's load, the card's own is the owners' only while no loan runs. It then
 * shows the long kernels between an owner's launches.
 */
void lull_observe(struct lull *lull, struct card_signs signs, int64_t now)
{
    bool loans_run = signs.has_loans && lull_lets_loans_run(lull, now);
    if (signs.owner_ran || signs.owner_hidden ||
        (!signs.knows_loads && !loans_run && signs.card_load > NOISE_PERCENT))
        lull->busy_at = now;
}

bool idle_offer_update(struct idle_offer *offer, const struct lull *lull, bool booked, int64_t wait,
                       int64_t now)
{
    bool was_offered = offer->offered;
    if (!booked || !offer->since) {
        *offer = (struct idle_offer){.since = now};
    } else if (offer->offered && lull->busy_at >= offer->since) {
        bool lasted = now - offer->since >= LASTING_WAITS * wait;
        *offer = (struct idle_offer){false, now,
                                     lasted ? 0 : (int)min64(offer->relapses + 1, MOST_RELAPSES)};
    } else if (!offer->offered &&
               now - max64(offer->since, lull->busy_at) > wait << offer->relapses) {
        *offer = (struct idle_offer){true, now, offer->relapses};
    }
    return offer->offered != was_offered;
}
