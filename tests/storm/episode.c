#include "episode.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/hash.h"
#include "checks/checks.h"
#include "clock.h"
#include "faults.h"
#include "models/models.h"

struct episode episode;

const char *const feature_names[N_FEATURES] = {
    [WITH_PRIORITIES] = "priorities", [WITH_DISRUPTION_BUDGETS] = "disruption budgets",
    [WITH_LOANS] = "loans",           [WITH_QUOTAS] = "quotas",
    [WITH_BUDGETS] = "budgets",       [WITH_GANGS] = "gangs",
    [WITH_HELD_ROOM] = "held room",   [WITH_CLAIMS] = "claims",
    [WITH_RESIZING] = "resizing",     [WITH_MOVES] = "moves",
    [WITH_PARTITIONS] = "re-cuts",    [WITH_FABRIC] = "the fabric",
};

const char *const deed_names[N_DEEDS] = {
    [DID_BIND] = "pods bound",
    [DID_PREEMPT] = "pods preempted",
    [DID_LEND] = "loans made",
    [DID_CALL_IN] = "loans called in",
    [DID_TAKE_BACK] = "pods evicted for a team",
    [DID_START_GANG] = "gangs started",
    [DID_EVICT_GANG] = "members evicted",
    [DID_HOLD_ROOM] = "rooms held",
    [DID_ALLOCATE_CLAIM] = "claims allocated",
    [DID_RESIZE] = "shares resized",
    [DID_MOVE] = "pods moved",
    [DID_APPLY_PLAN] = "plans of slices applied",
    [DID_ATTACH] = "cards attached",
    [DID_DETACH] = "cards detached",
    [DID_CHANGE_LEADER] = "changes of leader",
    [DID_PROBE] = "probes bound",
    [DID_EXCUSE_NODE] = "partial gangs excused: a member's node failed",
    [DID_EXCUSE_EVICTION] = "partial gangs excused: a member's eviction met a fault",
};

/* Waits that are minutes by default are cut, so that an episode sees many of them end. */
char *episode_settings(void)
{
    return xprintf("nvidia: {dra: %s, holdRoomAfterSeconds: 20, holdRoomNodesPercent: %d,\n"
                   "         holdRoomTimeoutSeconds: 120, takeBackAfterSeconds: %d}\n",
                   episode.has[WITH_CLAIMS] ? "true" : "false",
                   episode.has[WITH_HELD_ROOM] ? 50 : 0, TAKE_BACK_SECONDS);
}

void episode_add_flags(struct strings *arguments)
{
    if (episode.has[WITH_MOVES])
        strings_split(arguments, "--defrag, --defrag-after=10, --defrag-moves-per-hour=100");
    if (!episode.has[WITH_FABRIC])
        return;
    AUTO_FREE char *cards =
        xprintf("--fabric-pool=" FABRIC_MODEL ",%d,%d", FABRIC_CARD, N_FABRIC_CARDS);
    strings_add(arguments, cards);
    strings_split(arguments, "--fabric-provider=sunfish, --fabric-endpoint=fabric.invalid, "
                             "--fabric-pool-idle=10, --fabric-timeout=60");
}

double episode_seconds(void)
{
    return (double)(now_ms() - episode.began_at) / 1000;
}

void did(enum deed deed)
{
    episode.totals->deeds[deed]++;
}

void trace(const char *format, ...)
{
    if (!episode.is_traced)
        return;
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    printf("%9.3f %s\n", episode_seconds(), text);
}

__attribute__((noreturn)) static void end(void)
{
    for (size_t i = 0; i < N_REPLICAS; i++)
        replica_kill(&replicas[i]);
    episode.totals->simulated_ms += now_ms() - episode.began_at;
    episode.totals->has_ended = true;
    fflush(stdout);
    _exit(0);
}

void violation(const char *invariant, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    printf("SEED=%" PRId64 " EPISODE=%" PRId64 " FAULTS=%" PRId64 " at %.3f s: %s: %s\n",
           episode.seed, episode.number, episode.n_faults, episode_seconds(), invariant, text);
    episode.totals->violations++;
    end();
}

static void add_to_digest(const struct store_change *change)
{
    uint64_t *digest = &episode.totals->digest;
    *digest = hash_text_stable(hash_number(*digest, (uint64_t)change->at), change->key);
}

void episode_run(void)
{
    static const int64_t latencies[] = {2, 2, 10, 50}, lags[] = {2, 2, 200, 3000},
                         page_sizes[] = {0, 0, 7};
    clock_reset(HASH_ALL(0, episode.seed, episode.number));
    episode.began_at = now_ms();
    for (size_t i = 0; i < N_FEATURES; i++)
        if ((episode.has[i] = chance(60)))
            trace("with %s", feature_names[i]);
    episode.latency_ms = ONE_OF(latencies);
    episode.watch_lag_ms = ONE_OF(lags);
    api_set_page_size((size_t)ONE_OF(page_sizes));
    store_observe(add_to_digest);
    checks_start();
    nodes_start();
    kubelets_start();
    controllers_start();
    replicas_start();
    schedulers_start();
    workloads_start();
    clock_pass(20000);

    faults_start();
    while (episode.faults_left)
        clock_fire();
    trace("the faults stop");
    workloads_hold_still();
    clock_pass(faults_end_at() - now_ms());
    check_calm();
    check_probes();
    end();
}
