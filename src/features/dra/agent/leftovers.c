#include "features/dra/agent/leftovers.h"

#include "agent/local_pods.h"
#include "base/log.h"
#include "features/dra/agent/claim_files.h"
#include "features/dra/agent/record.h"
#include "features/dra/model/booking.h"

struct leftover_check {
    struct dra_driver *driver;
    char *uid;
};

/* `object` is NULL if there is no claim of that name. */
static bool is_still_allocated(const struct agent *agent, const struct prepared_claim *claim,
                               const json_t *object)
{
    AUTO(claim_booking) booking = {0};
    struct error ignored; /* only the node matters */
    claim_booking_read(&booking, object, &ignored);
    return streq(json_text_at(object, "metadata", "uid"), claim->uid) &&
           streq(booking.node, agent->options.node);
}

static void note_unwanted(struct dra_driver *driver, struct prepared_claim *claim, const char *uid)
{
    if (!claim->unwanted_since)
        claim->unwanted_since = now_ms();
    if (now_ms() - claim->unwanted_since < LEFTOVER_MS)
        return;
    log_warn("claim %s/%s is over, and kubelet has not unprepared it", claim->namespace,
             claim->name);
    struct error err;
    if (claim_files_forget(driver, uid, &err) < 0)
        log_warn("%s", err.text);
}

static void claim_read(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct leftover_check *check = arg;
    AUTO_FREE char *uid = check->uid;
    struct dra_driver *driver = check->driver;
    struct prepared_claim *claim = prepared_claims_find(driver->agent, uid);
    driver->is_checking_leftover = false;
    struct error ignored; /* it is asked for again */
    AUTO_JSON *object = NULL;
    if (reply->ok)
        object = json_read_stored(buf_text(reply->body), reply->body->length, claim_mask, &ignored);
    if (!claim || (!object && reply->status != 404))
        return;
    if (is_still_allocated(driver->agent, claim, object)) {
        claim->unwanted_since = 0;
        claim_read_pods(claim, object);
    } else {
        note_unwanted(driver, claim, uid);
    }
}

/* The claims with no known pod take turns. */
static const struct prepared_claim *pick_claim(struct dra_driver *driver)
{
    const struct prepared_claim *first = NULL;
    size_t place = 0;
    for_each_claim (claim, driver->agent) {
        if (prepared_claim_has_pod(driver->agent, claim))
            continue;
        if (place++ == driver->next_leftover) {
            driver->next_leftover++;
            return claim;
        }
        if (!first)
            first = claim;
    }
    driver->next_leftover = 1;
    return first;
}

void leftovers_check_next(struct dra_driver *driver)
{
    if (driver->is_checking_leftover || !local_pods_are_synced(driver->agent))
        return;
    const struct prepared_claim *claim = pick_claim(driver);
    if (!claim)
        return;
    struct leftover_check *check = NEW(leftover_check);
    *check = (struct leftover_check){driver, xstrdup(claim->uid)};
    driver->is_checking_leftover = true;
    AUTO_FREE char *path = claim_api_path(claim->namespace, claim->name);
    kube_write(&driver->agent->kube, "GET", path, NULL, claim_read, check);
}
