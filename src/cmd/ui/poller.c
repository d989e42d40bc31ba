#include "cmd/ui/poller.h"

#include "cmd/inspect/agent_metrics.h"

enum { MOST_POLLS = 12, POLL_TIMEOUT_MS = 3000, OPEN_MS = 10000, FORBIDDEN_MS = 60000 };

struct polled_agent {
    struct agent_poller *poller;
    char *node;
    json_t *measured; /* its part of the poller's `agent_metrics`, or NULL */
    int64_t asked_at; /* 0 if never */
    bool is_running, has_missed;
    UT_hash_handle hh;
};

/* Takes `measured`, which may be NULL. */
static void replace_measured(struct polled_agent *agent, json_t *measured)
{
    struct agent_poller *poller = agent->poller;
    AUTO_JSON *old = agent->measured;
    agent->measured = measured;
    if (old == measured || json_equal(old, measured))
        return;
    const char *key;
    json_t *value;
    json_object_foreach (old, key, value)
        json_object_del(poller->agent_metrics, key);
    json_object_update(poller->agent_metrics, measured);
    poller->n_changes++;
}

/* An agent that misses two calls in a row has no figures, since old ones would pass for new. */
static void on_polled(void *arg, const struct http_response *response)
{
    struct polled_agent *agent = arg;
    struct agent_poller *poller = agent->poller;
    json_t *measured = NULL;
    agent->is_running = false;
    poller->n_running--;
    if (poller->is_forbidden != (response->status == 403))
        poller->n_changes++;
    poller->is_forbidden = response->status == 403;
    if (poller->is_forbidden)
        poller->forbidden_until = now_ms() + FORBIDDEN_MS;
    if (response->status == 200) {
        measured = json_object();
        agent_metrics_parse(measured, buf_text(&response->body));
    }
    if (measured || agent->has_missed)
        replace_measured(agent, measured);
    agent->has_missed = !measured;
}

static void ask(struct polled_agent *agent)
{
    struct cluster *cluster = agent->poller->cluster;
    AUTO_FREE char *url = agent_metrics_url(cluster, agent->node);
    struct http_request request = kube_request(&cluster->kube, "GET", url);
    request.timeout_ms = POLL_TIMEOUT_MS;
    request.done = on_polled;
    request.arg = agent;
    agent->asked_at = now_ms();
    agent->is_running = true;
    agent->poller->n_running++;
    http_send(&request);
}

static bool has_agent(const struct cluster *cluster, const struct node *node)
{
    return node && node->exists && node_cards(node)->count && json_at(cluster->agents, node->name);
}

static void add_agent(struct agent_poller *poller, struct polled_agent *agent)
{
    HASH_ADD_KEYPTR(hh, poller->agents, agent->node, strlen(agent->node), agent);
}

/* Makes the table anew, of the nodes that have an agent now and of the calls under way. */
static void follow_nodes(struct agent_poller *poller)
{
    const struct cluster *cluster = poller->cluster;
    struct polled_agent *agent = poller->agents;
    HASH_CLEAR(hh, poller->agents);
    for (struct polled_agent *next; agent; agent = next) {
        next = agent->hh.next;
        if (agent->is_running || has_agent(cluster, ledger_node(&cluster->ledger, agent->node))) {
            add_agent(poller, agent);
            continue;
        }
        replace_measured(agent, NULL);
        free(agent->node);
        free(agent);
    }
    for (const struct node *node = cluster->ledger.nodes; node; node = node->hh.next) {
        HASH_FIND_STR(poller->agents, node->name, agent);
        if (agent || !has_agent(cluster, node))
            continue;
        agent = NEW(polled_agent);
        *agent = (struct polled_agent){.poller = poller, .node = xstrdup(node->name)};
        add_agent(poller, agent);
    }
}

static bool may_ask(const struct polled_agent *agent, int64_t age_ms)
{
    return !agent->is_running && agent->poller->n_running < MOST_POLLS &&
           (!agent->asked_at || now_ms() - agent->asked_at >= age_ms);
}

void poller_run(struct agent_poller *poller)
{
    int64_t now = now_ms();
    if (!poller->agent_metrics)
        poller->agent_metrics = json_object();
    if (now < poller->forbidden_until)
        return;
    if (now >= poller->next_at) {
        follow_nodes(poller);
        poller->next_at = now + 1000;
    }
    struct polled_agent *oldest = NULL, *open = NULL;
    for (struct polled_agent *agent = poller->agents; agent; agent = agent->hh.next) {
        if (!agent->asked_at && may_ask(agent, 0))
            ask(agent);
        if (now < poller->open_until && streq(agent->node, poller->open_node))
            open = agent;
        if (!agent->is_running && (!oldest || agent->asked_at < oldest->asked_at))
            oldest = agent;
    }
    if (open && may_ask(open, POLL_OPEN_EVERY_MS))
        ask(open);
    else if (oldest && may_ask(oldest, POLL_EVERY_MS))
        ask(oldest);
}

void poller_note_open(struct agent_poller *poller, const char *node)
{
    set_string(&poller->open_node, node);
    poller->open_until = now_ms() + OPEN_MS;
}

void poller_forget(struct agent_poller *poller)
{
    for (struct polled_agent *agent = poller->agents; agent; agent = agent->hh.next) {
        replace_measured(agent, NULL);
        agent->asked_at = 0;
    }
}

int64_t poller_period_seconds(const struct agent_poller *poller)
{
    return max64(POLL_EVERY_MS / 1000, HASH_COUNT(poller->agents) / POLLS_A_SECOND);
}
