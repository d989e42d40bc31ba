#include "control/fabric/composer.h"

json_t *claim_object(const struct composer *composer, const char *owner)
{
    const struct shelf *shelf = strchr(owner, '/') ? &composer->requests : &composer->resources;
    return json_at(shelf->objects, owner);
}

static struct post *living_post(const struct composer *composer, const char *name)
{
    struct post *post = post_find(composer, name);
    return post && post->berth.uid ? post : NULL;
}

void claim_load(const struct composer *composer, struct claim *claim, const char *owner,
                const json_t *object)
{
    const struct post *post = living_post(composer, claim_node(object));
    claim_read(claim, owner, object, post ? &post->berth : NULL);
}

static bool has_to_do_with(const struct post *post, const char *owner)
{
    for_each_guest (guest, &post->berth.journal.guests)
        if (streq(guest->owner, owner))
            return true;
    return streq(post->berth.journal.change.owner, owner);
}

bool concerns(const struct post *post, const char *owner, const json_t *object)
{
    return !is_demand(object) &&
           (streq(claim_node(object), post->name) || has_to_do_with(post, owner));
}

void wake_claims_of(struct post *post)
{
    struct composer *composer = post->composer;
    const struct shelf *shelves[] = {&composer->requests, &composer->resources};
    const char *owner;
    json_t *object;
    for (size_t i = 0; i < LENGTH(shelves); i++)
        json_object_foreach (shelves[i]->objects, owner, object)
            if (concerns(post, owner, object))
                queue_add_after(composer->claim_queue, owner, STATUS_MS);
}

void wake_posts_of(struct composer *composer, const char *owner)
{
    const char *target = claim_node(claim_object(composer, owner));
    for (const struct post *post = composer->posts; post; post = post->hh.next)
        if (streq(post->name, target) || has_to_do_with(post, owner))
            queue_add(composer->post_queue, post->name);
}

static void gather_progress(struct composer *composer, const json_t *object,
                            const struct claim *claim, struct progress *progress)
{
    for (struct post *post = composer->posts; post; post = post->hh.next) {
        if (!post->berth.uid || !concerns(post, claim->owner, object))
            continue;
        struct scene scene = post_scene(post);
        scene.claims = claim;
        scene.n_claims = 1;
        attach_progress(&scene, claim, progress);
    }
    if (*claim->problem.text && !progress->changing)
        progress->note = claim->problem;
    else if (!living_post(composer, claim->node) && !progress->changing)
        error_write(&progress->note, "node \"%.253s\" does not exist", claim->node);
    else
        return;
    progress->troubled = true;
}

/* The machine may still be running pods, and nothing can drain it. So its cards stay where they
 * are. */
static void warn_of_lost_node(struct composer *composer, const json_t *object,
                              const struct claim *claim)
{
    for_each_guest (guest, &claim->inherited) {
        AUTO_FREE char *text = xprintf("node %s is gone, so its card %s was not detached",
                                       claim->node, guest->block ? guest->block : guest->model);
        object_event(composer, object, true, "NodeGone", text);
    }
}

/* Once this is written, the Node's journal alone says which cards the claim has. */
static bool record_node(struct composer *composer, const json_t *object, const struct post *post,
                        struct work *work)
{
    if (!post ||
        streq(json_text_at(object, "metadata", "annotations", CLAIM_NODE_UID), post->berth.uid))
        return false;
    object_patch(
        composer, object,
        json_pack("{s{s{ss}}}", "metadata", "annotations", CLAIM_NODE_UID, post->berth.uid), work);
    return true;
}

static void serve(struct composer *composer, const json_t *object, const struct claim *claim,
                  struct work *work)
{
    const struct post *post = living_post(composer, claim->node);
    AUTO(progress) progress = {0};
    gather_progress(composer, object, claim, &progress);
    bool leaving = is_leaving(object);
    if (!leaving && object_set_finalizer(composer, object, true, work))
        return;
    /* Until the journal has taken its cards over, the status is the only record of them. */
    if (post && claim->inherited.count && !progress.held.count) {
        work_retry_after(work, 1000);
        return;
    }
    if (record_node(composer, object, post, work))
        return;
    json_t *status = claim_status(claim, object, &progress);
    static const char *const records[] = {"cards", "device_id", "cdi_device_id"};
    for (size_t i = 0; !post && i < LENGTH(records); i++)
        if (json_at(object, "status", records[i]))
            json_object_set(status, records[i], json_at(object, "status", records[i]));
    if (object_set_status(composer, object, status, progress.troubled, work))
        return;
    if (leaving && !progress.busy && !post)
        warn_of_lost_node(composer, object, claim);
    if (leaving && !progress.busy && object_set_finalizer(composer, object, false, work))
        return;
    /* A change that runs on another node, or waits on a call, does not wake it. */
    if (progress.changing)
        work_retry_after(work, 1000);
    else
        work_done(work);
}

void claim_run(void *arg, struct work *work)
{
    struct composer *composer = arg;
    const json_t *object = claim_object(composer, work_key(work));
    if (!object || !composer_may_act(composer) || (is_leaving(object) && !has_finalizer(object))) {
        work_done(work);
        return;
    }
    AUTO(claim) claim = {0};
    claim_load(composer, &claim, work_key(work), object);
    const char *type = json_text_at(object, "spec", "type");
    bool ever_served = json_at(object, "metadata", "annotations", CLAIM_NODE_UID);
    if (!composer->fabric.next)
        object_decline(composer, object, composer->fabric.why_none.text, work);
    else if (type && *claim.problem.text && !ever_served)
        object_decline(composer, object, claim.problem.text, work);
    else
        serve(composer, object, &claim, work);
}
