/* client-go's election. A leader that cannot renew goes on scheduling until its deadline. */
#include <inttypes.h>

#include "base/text.h"
#include "clock.h"
#include "episode.h"
#include "models/scheduler.h"
#include "replica/network.h"

#define LEASES_URL "/apis/coordination.k8s.io/v1/namespaces/" KERF_NAMESPACE "/leases"
#define LEASE_NAME "kerf-scheduler"

enum { LEASE_SECONDS = 15, RENEW_DEADLINE_MS = 10000, RETRY_MS = 500 };

struct scheduler schedulers[N_REPLICAS];
static struct replica *last_leader;

struct replica *schedulers_leader(void)
{
    return last_leader;
}

static void write_lease(const char *holder, int seconds)
{
    const json_t *lease = store_get(LEASES, KERF_NAMESPACE, LEASE_NAME);
    struct timestamp now = timestamp_now();
    bool is_kept = streq(json_text_at(lease, "spec", "holderIdentity"), holder);
    json_t *next = json_pack("{s{ss} s{ss si ss ss*}}", "metadata", "name", LEASE_NAME, "spec",
                             "holderIdentity", holder, "leaseDurationSeconds", seconds, "renewTime",
                             now.text, "acquireTime", is_kept ? NULL : now.text);
    if (lease)
        api_write("PATCH", next, LEASES_URL "/" LEASE_NAME);
    else
        api_write("POST", next, LEASES_URL);
}

static bool acquire_or_renew(struct scheduler *scheduler)
{
    if (!network_reaches_server(scheduler->replica))
        return false;
    const json_t *lease = store_get(LEASES, KERF_NAMESPACE, LEASE_NAME);
    if (!json_equal(json_at(lease, "spec"), json_at(scheduler->lease, "spec")))
        scheduler->lease_seen_at = now_ms();
    scheduler->lease = lease;
    const char *holder = text_or(json_text_at(lease, "spec", "holderIdentity"), "");
    if (*holder && !streq(holder, scheduler->identity) &&
        now_ms() < scheduler->lease_seen_at + 1000L * LEASE_SECONDS)
        return false;
    write_lease(scheduler->identity, LEASE_SECONDS);
    return true;
}

static void elect(void *arg)
{
    struct scheduler *scheduler = arg;
    timer_set(scheduler->election, max64(RETRY_MS, scheduler->frozen_until - now_ms()));
    if (now_ms() < scheduler->frozen_until)
        return;
    if (!scheduler->identity)
        scheduler->identity = xprintf("%s_%" PRId64, scheduler->replica->name, now_ms());
    if (acquire_or_renew(scheduler)) {
        scheduler->failing_since = 0;
        if (scheduler->is_leading)
            return;
        trace("%s takes the Lease", scheduler->identity);
        did(DID_CHANGE_LEADER);
        last_leader = scheduler->replica;
        scheduler->is_leading = true;
        scheduling_begin(scheduler);
    } else if (scheduler->is_leading && !scheduler->failing_since) {
        scheduler->failing_since = now_ms();
    } else if (scheduler->is_leading && now_ms() - scheduler->failing_since >= RENEW_DEADLINE_MS) {
        scheduler_end(scheduler->replica, false);
    }
}

bool scheduler_end(struct replica *replica, bool releases_lease)
{
    struct scheduler *scheduler = &schedulers[replica - replicas];
    if (!scheduler->identity)
        return false;
    trace("%s ends", scheduler->identity);
    const json_t *lease = store_get(LEASES, KERF_NAMESPACE, LEASE_NAME);
    if (releases_lease && network_reaches_server(replica) &&
        streq(json_text_at(lease, "spec", "holderIdentity"), scheduler->identity))
        write_lease("", 1);
    scheduling_end(scheduler);
    free(scheduler->identity);
    *scheduler = (struct scheduler){replica, .election = scheduler->election};
    timer_set(scheduler->election, between(300, 5000));
    return true;
}

void scheduler_freeze(struct replica *replica, int64_t until)
{
    schedulers[replica - replicas].frozen_until = until;
}

void schedulers_start(void)
{
    scheduling_prepare();
    for (size_t i = 0; i < N_REPLICAS; i++) {
        schedulers[i].replica = &replicas[i];
        schedulers[i].election = timer_new(elect, &schedulers[i]);
        timer_set(schedulers[i].election, between(0, 1000));
    }
}
