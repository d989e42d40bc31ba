#include <time.h>

#include "control/fabric/composer.h"

enum { EVICT_AGAIN_MS = 2000 };

int64_t wall_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

struct post *post_find(const struct composer *composer, const char *name)
{
    struct post *post;
    HASH_FIND_STR(composer->posts, name, post);
    return post;
}

static struct subject subject_of(const struct post *post)
{
    return (struct subject){"Node", NULL, post->name, post->berth.uid};
}

static void warn_of_pool_cards(const struct post *post)
{
    struct control *control = post->composer->control;
    for_each_guest (guest, &post->berth.journal.guests)
        if (text_starts(guest->owner, POOL_OWNER) && sync_may_act(control))
            event_raise(&control->kube, subject_of(post), true, "NodeGone",
                        "the Node is gone, so the pool's card %s was not detached",
                        guest->block ? guest->block : guest->model);
}

void post_put(struct composer *composer, const char *name, const json_t *node)
{
    struct post *post = post_find(composer, name);
    if (!post && !node)
        return;
    if (!post) {
        post = NEW(post);
        *post = (struct post){xstrdup(name), composer, .evicted = json_object()};
        recall_start(&post->recall);
        HASH_ADD_KEYPTR(hh, composer->posts, post->name, strlen(name), post);
    }
    if (!node)
        warn_of_pool_cards(post);
    bool had_cards = post->berth.journal.guests.count || post->berth.journal.change.step;
    wake_claims_of(post); /* those that the new journal no longer names, too */
    berth_done(&post->berth);
    if (node)
        berth_read(&post->berth, node, &composer->control->settings, composer->pool_label);
    if (!streq(post->berth.version, post->written_over))
        free(MOVE(post->written_over));
    if (had_cards || !node || post->berth.journal.guests.count || post->berth.journal.change.step ||
        post->berth.fault || post->pool_pods.count ||
        json_object_size(composer->requests.objects) ||
        json_object_size(composer->resources.objects))
        queue_add(composer->post_queue, name);
    const char *key;
    json_t *request;
    json_object_foreach (composer->requests.objects, key, request)
        if (!node && is_demand(request))
            queue_add(composer->demand_queue, key);
}

static void post_free(struct post *post)
{
    HASH_DEL(post->composer->posts, post);
    recall_done(&post->recall);
    move_done(&post->move);
    strings_done(&post->pool_pods);
    json_decref(post->evicted);
    free(post->written_over);
    free(post->name);
    free(post);
}

const struct journal *post_journal(const struct post *post)
{
    return post->move.write && (post->work || post->written_over) ? &post->move.next
                                                                  : &post->berth.journal;
}

struct scene post_scene(struct post *post)
{
    const struct composer *composer = post->composer;
    return (struct scene){.berth = &post->berth,
                          .node = ledger_node(&composer->control->ledger, post->name),
                          .recall = &post->recall,
                          .names_cards = composer->fabric.names_cards,
                          .now = wall_ms(),
                          .patience = composer->patience,
                          .idle_time = composer->idle_time,
                          .check_period = composer->check_period};
}

static void plan(struct post *post)
{
    struct composer *composer = post->composer;
    const struct shelf *shelves[] = {&composer->requests, &composer->resources};
    struct claim pool[MAX_POOL_MODELS];
    AUTO_FREE struct claim *claims = NULL;
    AUTO(strings) taken = {0};
    size_t count = 0;
    const char *owner;
    json_t *object;
    for (size_t i = 0; i < LENGTH(shelves); i++)
        json_object_foreach (shelves[i]->objects, owner, object)
            if (concerns(post, owner, object))
                claim_load(composer, APPEND(claims, count), owner, object);
    for (size_t i = 0, n = pool_claims(post, pool); i < n; i++)
        *APPEND(claims, count) = pool[i];
    for (const struct post *other = composer->posts; post->recall.answer.findings && other;
         other = other->hh.next)
        for_each_guest (guest, &post_journal(other)->guests)
            if (guest->block)
                strings_add(&taken, guest->block);

    struct scene scene = post_scene(post);
    scene.claims = claims;
    scene.n_claims = count;
    scene.taken = &taken;
    move_done(&post->move);
    attach_plan(&scene, &post->move);
    for (size_t i = 0; i < count; i++)
        claim_done(&claims[i]);
}

static void tell_news(struct post *post)
{
    const struct move *move = &post->move;
    if (move->reason)
        event_raise(&post->composer->control->kube, subject_of(post), move->warning, move->reason,
                    "%s", move->news.text);
}

static void on_journal_written(void *arg, const struct kube_reply *reply)
{
    struct post *post = arg;
    if (reply->ok) {
        tell_news(post);
    } else {
        free(MOVE(post->written_over));
        if (reply->status != 409) {
            error_write(&post->recall.note, "writing the Node: %s", reply->why.text);
            post->recall.troubled = true;
        }
    }
    work_written(MOVE(post->work), reply);
}

static void on_errand_done(void *arg)
{
    struct post *post = arg;
    recall_hear(&post->recall, &post->move.errand, wall_ms());
    work_retry_after(MOVE(post->work), 0);
}

static void on_confirmed(void *arg, const struct kube_reply *reply)
{
    struct post *post = arg;
    if (reply->ok)
        fabric_run(&post->composer->fabric, &post->move.errand, on_errand_done, post);
    else
        work_written(MOVE(post->work), reply);
}

static void patch_node(struct post *post, json_t *patch, kube_done_fn *done)
{
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s", post->name);
    kube_write(&post->composer->control->kube, "PATCH", path, patch, done, post);
}

struct eviction {
    struct composer *composer;
    char *node, *uid;
};

static void on_evicted(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct eviction *eviction = arg;
    AUTO_FREE char *node = eviction->node, *uid = eviction->uid;
    struct post *post = post_find(eviction->composer, node);
    if (!post)
        return;
    json_object_set_new(post->evicted, uid, json_integer(now_ms() + EVICT_AGAIN_MS));
    if (!reply->ok && reply->status != 404)
        json_object_set_new(post->recall.refusals, uid, json_string(reply->why.text));
}

static void evict(struct post *post, const char *uid)
{
    struct control *control = post->composer->control;
    const struct entry *entry = ledger_entry(&control->ledger, uid);
    if (!entry || entry->pod->leaving || json_int_at(post->evicted, uid) > now_ms())
        return;
    if (!json_at(post->evicted, uid))
        event_raise(&control->kube, pod_subject(entry->pod), false, "CardsChanging",
                    "it is evicted, because the cards of node %s change for %s", post->name,
                    post->berth.journal.change.owner);
    json_object_set_new(post->evicted, uid, json_integer(FOREVER));
    struct eviction *eviction = NEW(eviction);
    *eviction = (struct eviction){post->composer, xstrdup(post->name), xstrdup(uid)};
    kube_evict(&control->kube, entry->pod->namespace, entry->pod->name, uid, on_evicted, eviction);
}

static void carry_out(struct post *post, struct work *work)
{
    struct move *move = &post->move;
    post->work = work;
    if (move->write) {
        set_string(&post->written_over, post->berth.version);
        patch_node(post, berth_patch(&post->berth, &move->next), on_journal_written);
        return;
    }
    tell_news(post);
    if (move->errand.kind == ERRAND_ATTACH || move->errand.kind == ERRAND_DETACH) {
        /* This changes nothing, but fails if our watch lags behind the journal. */
        patch_node(post, json_pack("{s{ss}}", "metadata", "resourceVersion", post->berth.version),
                   on_confirmed);
        return;
    }
    if (move->errand.kind) {
        fabric_run(&post->composer->fabric, &move->errand, on_errand_done, post);
        return;
    }
    for (size_t i = 0; i < move->evictions.count; i++)
        evict(post, move->evictions.items[i]);
    if (move->again_ms)
        work_retry_after(MOVE(post->work), move->again_ms);
    else
        work_done(MOVE(post->work));
}

void post_run(void *arg, struct work *work)
{
    struct composer *composer = arg;
    struct post *post = post_find(composer, work_key(work));
    if (post && !post->berth.uid) {
        post_free(post);
        post = NULL;
    }
    if (!post || post->written_over || !composer_may_act(composer)) {
        work_done(work);
        return;
    }
    if (post->berth.fault)
        event_raise(&composer->control->kube, subject_of(post), true, "MalformedAnnotation", "%s",
                    post->berth.fault);
    if (!post->berth.journal.change.step)
        json_object_clear(post->evicted);
    plan(post);
    wake_claims_of(post);
    carry_out(post, work);
}
