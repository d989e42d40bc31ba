#include "faults.h"

#include "base/text.h"
#include "checks/checks.h"
#include "clock.h"
#include "episode.h"
#include "models/models.h"

enum { MOST_TRAPS = 6, TRAP_MS = 30000 };

/* It has one of the three functions. */
struct fault_type {
    const char *name;
    int weight;
    bool (*inject)(void); /* false if there is nothing to do it to */
    void (*at_write)(struct exchange *exchange);
    void (*at_read)(struct exchange *exchange);
};

static int64_t end_at;

/* Mostly short, and at times up to `longest`. */
static int64_t lasting(int64_t longest)
{
    int64_t ms = between(100, chance(50) ? longest / 10 : longest);
    end_at = max64(end_at, now_ms() + ms);
    return ms;
}

int64_t faults_end_at(void)
{
    return max64(end_at, now_ms());
}

/* Control's processes */

static struct replica *some_replica(void)
{
    struct replica *leader = schedulers_leader();
    return leader && chance(80) ? leader : &ONE_OF(replicas);
}

static bool kill_control(void)
{
    struct replica *replica = some_replica();
    bool is_up = replica->pid;
    replica_kill(replica);
    return is_up;
}

static bool roll_pod(void)
{
    struct replica *replica = some_replica();
    if (!replica->pid || replica->is_stopping || now_ms() < replica->frozen_until)
        return false;
    scheduler_end(replica, true);
    replica_terminate(replica);
    return true;
}

static bool kill_scheduler(void)
{
    return scheduler_end(some_replica(), false);
}

static bool freeze(struct replica *replica, bool with_scheduler)
{
    if (!replica->pid || now_ms() < replica->frozen_until)
        return false;
    replica->frozen_until = now_ms() + lasting(40000);
    if (with_scheduler)
        scheduler_freeze(replica, replica->frozen_until);
    return true;
}

static bool freeze_control(void)
{
    return freeze(some_replica(), false);
}

static bool freeze_pod(void)
{
    return freeze(some_replica(), true);
}

static bool isolate_pod(void)
{
    struct replica *replica = some_replica();
    if (now_ms() < replica->isolated_until)
        return false;
    replica->isolated_until = now_ms() + lasting(40000);
    return true;
}

/* Requests */

static void lose_request(struct exchange *exchange)
{
    exchange->is_never_served = true;
    exchange->is_silent = chance(30);
}

static void lose_reply(struct exchange *exchange)
{
    exchange->is_reset = true;
    exchange->is_silent = chance(30);
}

static void delay_request(struct exchange *exchange)
{
    exchange->request_delay = lasting(LATEST_WRITE_MS);
}

static void delay_reply(struct exchange *exchange)
{
    exchange->reply_delay = lasting(20000);
}

static void fail_in_server(struct exchange *exchange)
{
    static const int statuses[] = {500, 503, 504};
    exchange->forced_status = ONE_OF(statuses);
    exchange->is_never_served = chance(50);
}

static void throttle(struct exchange *exchange)
{
    exchange->forced_status = 429;
    exchange->is_never_served = true;
}

static void forbid(struct exchange *exchange)
{
    exchange->forced_status = 403;
    exchange->is_never_served = true;
}

static void conflict(struct exchange *exchange)
{
    exchange->meets_conflict = true;
}

static void kill_before(struct exchange *exchange)
{
    exchange->is_never_served = true;
    replica_kill(exchange->replica);
}

static void kill_after(struct exchange *exchange)
{
    replica_kill(exchange->replica);
}

static void kill_with_late_write(struct exchange *exchange)
{
    delay_request(exchange);
    replica_kill(exchange->replica);
}

/* The write has passed its check of the lead, and leaves when the process runs again. */
static void freeze_at(struct exchange *exchange)
{
    freeze(exchange->replica, true);
    exchange->request_delay = min64(exchange->replica->frozen_until - now_ms(), LATEST_WRITE_MS);
}

/* A 404 for one object is left out, since no client can tell it from the API server's. */
static void fail_read(struct exchange *exchange)
{
    bool is_list = strstr(exchange->url, "limit=") && text_starts(exchange->url, "/api/v1/");
    exchange->forced_status = is_list && chance(50) ? 404 : 502;
    exchange->is_never_served = true;
}

/* Watches */

static struct exchange *some_watch(void)
{
    static const char *const kinds[] = {"/v1/pods?", "/v1/pods?",        "/v1/pods?", "/nodes?",
                                        "/leases?",  "/resourceclaims?", "?"};
    const struct replica *replica = some_replica();
    const char *kind = ONE_OF(kinds);
    struct exchange *found = NULL;
    int64_t count = 0;
    for (struct exchange *each = replica->exchanges; each; each = each->next)
        if (each->watch && !each->is_silent && strstr(each->url, kind) && !between(0, count++))
            found = each;
    if (found)
        trace("the next fault is to %s's %s", replica->name, found->url);
    return found;
}

static bool stall_watch(void)
{
    struct exchange *watch = some_watch();
    if (watch)
        watch->stalled_until = now_ms() + lasting(60000);
    return watch;
}

static void stall_all(const struct replica *replica, const char *url_part)
{
    int64_t until = now_ms() + lasting(60000);
    for (struct exchange *each = replica->exchanges; each; each = each->next)
        if (each->watch && strstr(each->url, url_part))
            each->stalled_until = until;
}

/* Control then has no sign at all of what it has written. */
static void hide_write(struct exchange *exchange)
{
    exchange->is_reset = true;
    stall_all(exchange->replica, strstr(exchange->url, "/resourceclaims") ? "/resourceclaims?"
                                 : strstr(exchange->url, "/nodes")        ? "/nodes?"
                                                                          : "/pods?");
}

/* The standby takes over before it has seen this write. */
static void hand_over_at(struct exchange *exchange)
{
    stall_all(&replicas[exchange->replica == replicas], "/api/v1/");
    scheduler_end(exchange->replica, true);
    replica_kill(exchange->replica);
}

static bool silence_watch(void)
{
    struct exchange *watch = some_watch();
    if (watch)
        watch->is_silent = true;
    return watch;
}

static bool reset_watch(void)
{
    struct exchange *watch = some_watch();
    if (watch)
        network_reset(watch);
    return watch;
}

static bool expire_watch(void)
{
    if (!reset_watch())
        return false;
    store_compact();
    return true;
}

static bool restart_server(void)
{
    network_restart_server(lasting(20000));
    store_compact();
    return true;
}

/* Nodes */

#define ON_NODE(name, trouble)                         \
    static bool name(void)                             \
    {                                                  \
        return nodes_trouble(trouble, lasting(90000)); \
    }
ON_NODE(sicken_card, CARD_IS_UNHEALTHY)
ON_NODE(remove_card, CARD_IS_GONE)
ON_NODE(cordon_card, CARD_IS_CORDONED)
ON_NODE(stop_agent, AGENT_IS_AWAY)
ON_NODE(stop_node, NODE_IS_DOWN)
ON_NODE(delete_node, NODE_IS_DELETED)

static const struct fault_type types[] = {
    {"control is killed", 2, .inject = kill_control},
    {"control is killed before a write", 4, .at_write = kill_before},
    {"control is killed after a write", 4, .at_write = kill_after},
    {"control is killed, and its write lands late", 6, .at_write = kill_with_late_write},
    {"control is frozen", 2, .inject = freeze_control},
    {"a replica is frozen", 2, .inject = freeze_pod},
    {"a replica is frozen at a write", 3, .at_write = freeze_at},
    {"a replica is cut off", 1, .inject = isolate_pod},
    {"a replica is rolled", 2, .inject = roll_pod},
    {"kube-scheduler is killed", 1, .inject = kill_scheduler},
    {"kube-scheduler delays or drops a bind", 3, .inject = schedulers_upset_bind},
    {"a write is lost", 4, .at_write = lose_request},
    {"a write lands late", 6, .at_write = delay_request},
    {"a write's reply is lost", 6, .at_write = lose_reply},
    {"a write's reply is lost, and its watch falls behind", 4, .at_write = hide_write},
    {"the lead passes at a write, to a replica that lags", 3, .at_write = hand_over_at},
    {"a write's reply is late", 4, .at_write = delay_reply},
    {"a write gets 5xx, made or not", 4, .at_write = fail_in_server},
    {"a write gets 429", 2, .at_write = throttle},
    {"a write gets 403", 2, .at_write = forbid},
    {"a write meets another", 4, .at_write = conflict},
    {"a read gets 404 or 502 from a proxy", 3, .at_read = fail_read},
    {"a read is lost", 1, .at_read = lose_request},
    {"a read's reply is late", 2, .at_read = delay_reply},
    {"a watch falls behind", 5, .inject = stall_watch},
    {"a watch dies in silence", 2, .inject = silence_watch},
    {"a watch is cut", 2, .inject = reset_watch},
    {"a watch's version expires", 2, .inject = expire_watch},
    {"the API server restarts", 1, .inject = restart_server},
    {"a card is unhealthy", 1, .inject = sicken_card},
    {"a card goes", 1, .inject = remove_card},
    {"a card is cordoned", 1, .inject = cordon_card},
    {"an agent is away", 1, .inject = stop_agent},
    {"a node is down", 1, .inject = stop_node},
    {"a Node is deleted", 1, .inject = delete_node},
    {"a pod is deleted by force", 1, .inject = workloads_force_delete},
};

_Static_assert(LENGTH(types) <= MOST_FAULT_TYPES, "raise MOST_FAULT_TYPES");

static bool is_left_out[LENGTH(types)];
static int64_t longest_gap_ms;

static struct trap {
    const struct fault_type *type;
    const char *url_part;
    int64_t expires;
} traps[MOST_TRAPS];

const char *fault_name(size_t type)
{
    return type < LENGTH(types) ? types[type].name : NULL;
}

static void count(const struct fault_type *type)
{
    episode.faults_left--;
    episode.totals->faults++;
    episode.totals->by_type[type - types]++;
}

/* A request to the fabric has no version to name, so nothing can fence one that lands late. */
static bool suits_fabric(const struct fault_type *type)
{
    return type->at_write != delay_request && type->at_write != kill_with_late_write &&
           type->at_write != freeze_at && type->at_write != conflict;
}

void faults_meet_request(struct exchange *exchange)
{
    bool is_read = streq(exchange->method, "GET");
    if (!episode.faults_left || text_ends(exchange->url, "/events") || api_is_watch(exchange->url))
        return;
    for (struct trap *trap = traps; trap < traps + MOST_TRAPS; trap++) {
        if (now_ms() >= trap->expires || is_read != (trap->type->at_read != NULL) ||
            !strstr(exchange->url, trap->url_part) ||
            (is_for_fabric(exchange) && !suits_fabric(trap->type)))
            continue;
        trap->expires = 0;
        trace("FAULT: %s: %s's %s %s", trap->type->name, exchange->replica->name, exchange->method,
              exchange->url);
        count(trap->type);
        checks_note_fault(exchange);
        (is_read ? trap->type->at_read : trap->type->at_write)(exchange);
        return;
    }
}

/* Rare writes get traps of their own, or the common ones would spring them all. */
static void set_trap(const struct fault_type *type)
{
    static const char *const writes[] = {
        "/",      "/",       "/binding",         "/binding",    "/binding", "/eviction",
        "/pods/", "/nodes/", "/resourceclaims/", "/configmaps", "/redfish/"};
    static const char *const reads[] = {"/", "/pods", "/pods", "/nodes", "/resourceclaims"};
    const char *url_part = type->at_read ? ONE_OF(reads) : ONE_OF(writes);
    struct trap *oldest = traps;
    for (struct trap *trap = traps; trap < traps + MOST_TRAPS; trap++)
        if (trap->expires < oldest->expires)
            oldest = trap;
    *oldest = (struct trap){type, url_part, now_ms() + TRAP_MS};
}

static const struct fault_type *some_type(void)
{
    const struct fault_type *found = types;
    int64_t sum = 0;
    for (size_t i = 0; i < LENGTH(types); i++) {
        sum += is_left_out[i] ? 0 : types[i].weight;
        if (!is_left_out[i] && between(1, sum) <= types[i].weight)
            found = &types[i];
    }
    return found;
}

static void strike(UNUSED void *arg)
{
    if (!episode.faults_left)
        return;
    after(between(0, chance(30) ? 200 : longest_gap_ms), strike, NULL);
    const struct fault_type *type = some_type();
    if (!type->inject) {
        set_trap(type);
    } else if (type->inject()) {
        trace("FAULT: %s", type->name);
        if (episode.faults_left) /* control's last writes may have sprung traps meanwhile */
            count(type);
    }
}

void faults_start(void)
{
    static const int64_t gaps[] = {4000, 8000, 16000};
    longest_gap_ms = ONE_OF(gaps);
    for (size_t i = 0; i < LENGTH(types); i++)
        is_left_out[i] = chance(40);
    strike(NULL);
}
