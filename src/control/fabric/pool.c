/* The pool's claims follow from the pods that wait, so they are worked out again and never stored.
 */
#include "control/fabric/composer.h"

enum { CLAIM_MS = 15000 }; /* outlasts the pause between two rounds */

static void take_share(struct post *post, struct pool_share *share)
{
    struct control *control = post->composer->control;
    for (size_t i = 0; i < share->pods.count; i++)
        if (!strings_has(&post->pool_pods, share->pods.items[i]))
            event_raise(&control->kube,
                        pod_subject(ledger_entry(&control->ledger, share->pods.items[i])->pod),
                        false, "AttachingCard",
                        "it will fit on a card that %s gets from the fabric", post->name);
    if (share->pods.count || post->pool_pods.count)
        queue_add(post->composer->post_queue, post->name);
    strings_done(&post->pool_pods);
    post->pool_pods = share->pods;
    post->pool_until = now_ms() + CLAIM_MS;
    memcpy(post->pool_sizes, share->sizes, sizeof share->sizes);
}

void pool_serve(void *arg, struct entry **waiting, size_t count)
{
    struct composer *composer = arg;
    if (!composer->fabric.next || !composer->pool.count || !composer_may_act(composer))
        return;
    AUTO_FREE struct pool_share *shares = NULL;
    size_t n_shares = 0;
    for (struct post *post = composer->posts; post; post = post->hh.next)
        if (post->berth.uid)
            *APPEND(shares, n_shares) =
                (struct pool_share){&post->berth, post_journal(post), .recall = &post->recall};
    struct control *control = composer->control;
    pool_plan(&(struct pool_round){&composer->pool, &control->ledger, &control->settings, shares,
                                   n_shares, wall_ms(), now_ms()},
              waiting, count);
    for (size_t i = 0; i < n_shares; i++)
        take_share(post_find(composer, shares[i].berth->name), &shares[i]);
}

size_t pool_claims(struct post *post, struct claim claims[MAX_POOL_MODELS])
{
    const struct pool *pool = &post->composer->pool;
    bool awaited = false;
    for (size_t i = 0; now_ms() < post->pool_until && i < post->pool_pods.count; i++) {
        const struct entry *entry =
            ledger_entry(&post->composer->control->ledger, post->pool_pods.items[i]);
        awaited |= entry && !entry->bookings && !entry->pod->leaving;
    }
    if (!awaited)
        strings_done(&post->pool_pods);
    size_t count = 0;
    for (size_t m = 0; awaited && m < pool->count; m++)
        if (post->pool_sizes[m])
            claims[count++] = (struct claim){pool->models[m].owner, "kerf-pool", post->name,
                                             pool->models[m].model, .size = post->pool_sizes[m]};
    return count;
}
