#include "features/dra/agent/prepare.h"

#include "agent/local_pods.h"
#include "agent/room.h"
#include "base/log.h"
#include "features/dra/agent/claim_files.h"
#include "features/dra/agent/node_devices.h"
#include "features/dra/agent/record.h"
#include "features/dra/model/booking.h"
#include "net/loop.h"
#include "vendor/nvidia/public/claims.h"

enum {
    PATIENCE_MS = 40000, /* of kubelet's 45 s */
    RETRY_MS = 200,
    READ_AGAIN_MS = 1000,
    EXPLAIN_MS = 2000, /* a longer wait raises an event */
};

/* One claim of a call that has not been answered yet. */
struct preparation {
    struct dra_driver *driver;
    const struct claim_ref *ref;
    struct dra_answer *answer;
    struct timer *retry;
    int64_t started_at;
    bool is_explained;
    json_t *object; /* NULL until the claim has been read */
    struct claim_booking booking;
};

/* `failure` is NULL on success. */
static void finish(struct preparation *work, const char *failure)
{
    struct dra_driver *driver = work->driver;
    if (failure) {
        log_warn("refusing claim %s/%s: %s", work->ref->namespace, work->ref->name, failure);
        driver->n_refused++;
    } else {
        log_info("claim %s/%s is prepared", work->ref->namespace, work->ref->name);
        driver->n_prepared++;
    }
    driver->n_preparing--;
    dra_answer_finish(work->answer, failure);
    timer_free(work->retry);
    json_decref(work->object);
    claim_booking_done(&work->booking);
    free(work);
}

static void explain_wait(struct preparation *work, const char *why)
{
    struct agent *agent = work->driver->agent;
    for_each_json (consumer, json_at(work->object, "status", "reservedFor")) {
        const struct pod *pod = local_pods_find(agent, json_text_at(consumer, "uid"));
        if (pod && pod->pending)
            event_raise(&agent->kube,
                        (struct object_ref){"Pod", pod->namespace, pod->name, pod->uid}, true,
                        "ClaimWaits", "claim %s cannot be prepared yet: %s", work->ref->name, why);
    }
    work->is_explained = true;
}

static void wait_or_refuse(struct preparation *work, const char *why, int64_t delay_ms)
{
    int64_t waited = now_ms() - work->started_at;
    if (waited >= PATIENCE_MS) {
        finish(work, why);
        return;
    }
    if (waited >= EXPLAIN_MS && work->object && !work->is_explained)
        explain_wait(work, why);
    timer_set(work->retry, delay_ms);
}

/* Another allocator names a device only by its minor number, and can leave its memory open. */
static int resolve_device(const struct agent *agent, const struct dra_facts *facts,
                          const struct booked_device *booked, struct claimed_device *device,
                          struct error *err)
{
    *device = (struct claimed_device){.request = xstrdup(booked->request),
                                      .name = xstrdup(booked->name),
                                      .cores = booked->cores,
                                      .is_partition = booked->is_mig,
                                      .admin_access = booked->admin_access};
    if (booked->id)
        device->id = xstrdup(booked->id);
    else
        device->id = dra_device_id(facts, booked->name);
    struct dra_device partition;
    const struct device *card = NULL;
    if (device->id && booked->is_mig && dra_device_of_partition(facts, device->id, &partition)) {
        device->card = xstrdup(partition.card->uuid);
        return 0;
    }
    if (device->id && !booked->is_mig)
        card = devices_find(&agent->cards, device->id);
    if (!card)
        return error_set(err, "its device %s is not on this node",
                         text_or(device->id, device->name));
    device->card = xstrdup(card->uuid);
    device->memory = device_share_memory(card, booked->memory, 100);
    return 0;
}

static int resolve_claim(const struct preparation *work, struct prepared_claim *claim,
                         struct error *err)
{
    const struct agent *agent = work->driver->agent;
    AUTO(node_devices) devices = {0};
    node_devices_list(agent, &devices);
    *claim = (struct prepared_claim){.uid = xstrdup(work->ref->uid),
                                     .namespace = xstrdup(work->ref->namespace),
                                     .name = xstrdup(work->ref->name),
                                     .revocable = work->booking.is_loan};
    claim_read_pods(claim, work->object);
    for (size_t i = 0; i < work->booking.count; i++)
        if (resolve_device(agent, &devices.facts, &work->booking.devices[i],
                           APPEND(claim->devices, claim->n_devices), err) < 0)
            return -1;
    return 0;
}

static int check_partition(const struct agent *agent, const struct prepared_claim *claim,
                           const struct claimed_device *device, struct error *err)
{
    const struct mig_source *source = nvidia_mig_source(agent);
    if (device->admin_access) {
        AUTO_JSON *edits = source->describe(source->arg, device->id);
        if (!edits)
            return error_set(err, "the slice %s does not exist", device->id);
        return 0;
    }
    const struct prepared_claim *other = prepared_claims_find_on_partition(agent, device->id);
    if (other && !streq(other->uid, claim->uid))
        return error_set(err, "the claim %s/%s has the slice %s", other->namespace, other->name,
                         device->id);
    return source->check_free(source->arg, device->id, err);
}

static int check_claim(struct agent *agent, const struct prepared_claim *claim, struct error *err)
{
    for (size_t i = 0; i < claim->n_devices; i++)
        if (claim->devices[i].is_partition &&
            check_partition(agent, claim, &claim->devices[i], err) < 0)
            return -1;
    return room_check_claim(agent, claim, err);
}

/* Takes `claim`. After a failure it stays prepared only if it was before, since it may be in use.
 */
static int commit(struct preparation *work, struct prepared_claim *claim, struct error *err)
{
    struct dra_driver *driver = work->driver;
    bool was_prepared = prepared_claims_find(driver->agent, claim->uid);
    prepared_claims_put(driver->agent, claim);
    if (claim_files_write_record(driver, claim, err) < 0 ||
        nvidia_prepare_claim(driver->agent, claim, err) < 0 ||
        claim_files_write_spec(driver, err) < 0) {
        struct error ignored; /* kubelet will unprepare it in the end */
        if (!was_prepared)
            claim_files_forget(driver, work->ref->uid, &ignored);
        return -1;
    }
    for (size_t i = 0; i < claim->n_devices; i++) {
        const struct claimed_device *device = &claim->devices[i];
        AUTO_FREE char *cdi_name = xprintf(CLAIM_CDI_KIND "=%s", device->key);
        dra_answer_add_device(work->answer, device->request, device->name, cdi_name);
    }
    return 0;
}

static int try_to_prepare(struct preparation *work, struct error *err)
{
    struct agent *agent = work->driver->agent;
    if (!node_devices_are_known(agent))
        return error_set(err, "the agent has yet to read the node's cards");
    if (!local_pods_are_synced(agent))
        return error_set(err, "the agent has yet to list the node's pods");
    struct prepared_claim *claim = NEW(prepared_claim);
    if (resolve_claim(work, claim, err) == 0 && check_claim(agent, claim, err) == 0)
        return commit(work, claim, err);
    prepared_claim_free(claim);
    return -1;
}

/* Fails for what no wait would change. */
static int read_claim(struct preparation *work, const struct buf *body, struct error *err)
{
    const char *node = work->driver->agent->options.node;
    work->object = json_read_stored(buf_text(body), body->length, claim_mask, err);
    if (!work->object || claim_booking_read(&work->booking, work->object, err) < 0)
        return -1;
    if (!streq(json_text_at(work->object, "metadata", "uid"), work->ref->uid))
        return error_set(err, "another claim has taken its name");
    if (!work->booking.count)
        return error_set(err, "it has no device of this driver");
    if (!streq(work->booking.node, node))
        return error_set(err, "its devices are on %s, and this is %s", work->booking.node, node);
    return 0;
}

static void advance(void *arg);

static void claim_came(void *arg, const struct kube_reply *reply)
{
    struct preparation *work = arg;
    struct error why = reply->why;
    if (!reply->ok)
        error_prepend(&why, "reading it");
    if (!reply->ok && reply->status != 404)
        wait_or_refuse(work, why.text, READ_AGAIN_MS);
    else if (!reply->ok || read_claim(work, reply->body, &why) < 0)
        finish(work, why.text);
    else
        advance(work);
}

static void advance(void *arg)
{
    struct preparation *work = arg;
    struct error why;
    if (!dra_answer_is_awaited(work->answer)) {
        finish(work, "kubelet has stopped waiting for it");
    } else if (!work->object) {
        AUTO_FREE char *path = claim_api_path(work->ref->namespace, work->ref->name);
        kube_write(&work->driver->agent->kube, "GET", path, NULL, claim_came, work);
    } else if (try_to_prepare(work, &why) < 0) {
        wait_or_refuse(work, why.text, RETRY_MS);
    } else {
        finish(work, NULL);
    }
}

void dra_prepare(void *arg, const struct claim_ref *claim, struct dra_answer *answer)
{
    struct preparation *work = NEW(preparation);
    *work =
        (struct preparation){arg, claim, answer, timer_new(advance, work), .started_at = now_ms()};
    work->driver->n_preparing++;
    advance(work);
}

int dra_unprepare(void *arg, const char *uid, struct error *err)
{
    struct dra_driver *driver = arg;
    const struct prepared_claim *claim = prepared_claims_find(driver->agent, uid);
    if (claim)
        log_info("unpreparing claim %s/%s", claim->namespace, claim->name);
    return claim_files_forget(driver, uid, err);
}
