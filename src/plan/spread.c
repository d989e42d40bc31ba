#include "plan/spread.h"

struct member {
    const char *name, *node;
    const json_t *child; /* NULL until it is created */
};

struct roster {
    const struct spread *spread;
    struct demand demand;
    struct member *members;
    size_t count;
    struct strings new_names;
    struct error trouble;
};

bool is_child_of(const json_t *child, const char *request)
{
    return streq(json_text_at(child, "metadata", "labels", CRO_PARENT), request);
}

static bool in_state(const json_t *child, const char *state)
{
    return streq(json_text_at(child, "status", "state"), state);
}

static bool has_card(const json_t *child)
{
    const char *id = json_text_at(child, "status", "device_id");
    return (id && *id) || in_state(child, "Online");
}

static int64_t last_used(const json_t *child)
{
    int64_t time =
        timestamp_parse(json_text_at(child, "metadata", "annotations", "cohdi.io/last-used-time"));
    return time ? time : timestamp_parse(json_text_at(child, "metadata", "creationTimestamp"));
}

/* The lowest goes first. */
static int shrink_class(const json_t *child)
{
    bool attaching =
        !json_at(child, "status", "state") || in_state(child, "") || in_state(child, "Attaching");
    if (attaching)
        return has_card(child) ? 3 : 1;
    if (!in_state(child, "Online"))
        return 5;
    const char *marked = json_text_at(child, "metadata", "annotations", "cohdi.io/delete-device");
    return streq(marked, "true") ? 2 : 4;
}

static int keepers_first(const void *left, const void *right)
{
    const struct member *a = left, *b = right;
    if (shrink_class(a->child) != shrink_class(b->child))
        return shrink_class(b->child) - shrink_class(a->child);
    if (last_used(a->child) != last_used(b->child))
        return last_used(a->child) > last_used(b->child) ? -1 : 1;
    return strcmp(a->name, b->name);
}

static const struct spread_node *find_node(const struct spread *spread, const char *name)
{
    for (size_t i = 0; i < spread->n_nodes; i++)
        if (streq(spread->nodes[i].berth->name, name))
            return &spread->nodes[i];
    return NULL;
}

static bool is_large_enough(const struct demand *demand, const struct berth *berth)
{
    for (size_t i = 0; i < N_BERTH_AMOUNTS; i++)
        if (berth->capacity[i] < demand->least[i])
            return false;
    return true;
}

static bool uses_node(const struct roster *roster, const char *node)
{
    for (size_t i = 0; i < roster->count; i++)
        if (streq(roster->members[i].node, node))
            return true;
    return false;
}

static bool still_suits(const struct roster *roster, const struct member *member)
{
    const struct demand *demand = &roster->demand;
    const struct spread_node *node = find_node(roster->spread, member->node);
    if (!node || !is_large_enough(demand, node->berth))
        return false;
    if (member->child &&
        (is_leaving(member->child) || !streq(json_text_at(member->child, "spec", "type"), "gpu") ||
         !streq(json_text_at(member->child, "spec", "model"), demand->model)))
        return false;
    if (*demand->target)
        return streq(member->node, demand->target);
    if (node->stranger && !has_card(member->child))
        return false;
    return !roster->count || demand->spread != uses_node(roster, member->node);
}

/* A request that cannot be served as it stands keeps what it has. */
static void keep_members(struct roster *roster)
{
    AUTO_FREE struct member *listed = NULL;
    size_t count = 0;
    const char *name;
    json_t *entry, *entries = json_at(roster->spread->request, "status", "resources");
    json_object_foreach (entries, name, entry)
        *APPEND(listed, count) = (struct member){name, json_text_at(entry, "node_name"),
                                                 json_at(roster->spread->children, name)};
    if (count)
        qsort(listed, count, sizeof *listed, keepers_first);
    for (size_t i = 0; i < count; i++)
        if (*roster->demand.problem.text
                ? listed[i].child != NULL
                : (int64_t)roster->count < roster->demand.size && still_suits(roster, &listed[i]))
            *APPEND(roster->members, roster->count) = listed[i];
}

static bool is_taken_by_another(const struct roster *roster, const char *node)
{
    const char *name, *child;
    json_t *request, *entry;
    json_object_foreach (roster->spread->requests, name, request) {
        struct demand other;
        demand_read(&other, request);
        if (other.spread || streq(name, roster->demand.name))
            continue;
        json_t *entries = json_at(request, "status", "resources");
        const char *uid = json_text_at(request, "metadata", "uid");
        if (!json_object_size(entries) && uid)
            entries = json_at(roster->spread->written, uid, "resources");
        bool uses = streq(other.target, node);
        json_object_foreach (entries, child, entry)
            uses |= streq(json_text_at(entry, "node_name"), node);
        if (uses)
            return true;
    }
    return false;
}

static int promise(const struct spread_node *node)
{
    return 2 * (node->berth->ready && !node->berth->cordoned) + node->has_agent;
}

static const char *choose_node(struct roster *roster)
{
    const struct demand *demand = &roster->demand;
    const struct spread_node *best = find_node(roster->spread, demand->target);
    if (*demand->target) {
        if (best && is_large_enough(demand, best->berth))
            return demand->target;
        error_write(&roster->trouble, "node %.253s %s", demand->target,
                    best ? "does not meet other_spec" : "does not exist");
        return NULL;
    }
    if (roster->count && !demand->spread)
        return roster->members[0].node;
    for (size_t i = 0; i < roster->spread->n_nodes; i++) {
        const struct spread_node *node = &roster->spread->nodes[i];
        const char *name = node->berth->name;
        bool better = !best || promise(node) > promise(best) ||
                      (promise(node) == promise(best) && strcmp(name, best->berth->name) < 0);
        if (better && !node->stranger && is_large_enough(demand, node->berth) &&
            !(demand->spread ? uses_node(roster, name) : is_taken_by_another(roster, name)))
            best = node;
    }
    if (!best)
        error_write(&roster->trouble, "insufficient number of available nodes");
    return best ? best->berth->name : NULL;
}

static void add_members(struct roster *roster)
{
    for (const char *node;
         (int64_t)roster->count < roster->demand.size && (node = choose_node(roster));) {
        char *name = roster->spread->make_name();
        *APPEND(roster->new_names.items, roster->new_names.count) = name;
        *APPEND(roster->members, roster->count) = (struct member){name, node, NULL};
    }
}

static json_t *describe_member(const struct member *member)
{
    const json_t *status = json_at(member->child, "status");
    const char *state = json_text_at(status, "state");
    return json_pack("{ss ss* ss* ss* ss*}", "state", state ? state : "", "node_name", member->node,
                     "device_id", json_text_at(status, "device_id"), "cdi_device_id",
                     json_text_at(status, "cdi_device_id"), "error", json_text_at(status, "error"));
}

static json_t *describe(struct roster *roster)
{
    const json_t *request = roster->spread->request;
    json_t *entries = json_object(), *child;
    json_int_t online = 0, wanted = is_leaving(request) ? 0 : roster->demand.size;
    const char *note = NULL, *name;
    bool extra = false;
    for (const struct member *member = roster->members;
         member && member < roster->members + roster->count; member++) {
        json_object_set_new(entries, member->name, describe_member(member));
        online += in_state(member->child, "Online");
    }
    json_object_foreach (roster->spread->children, name, child) {
        if (!is_child_of(child, roster->demand.name))
            continue;
        const char *its = json_text_at(child, "status", "error");
        extra |= !json_at(entries, name);
        /* A child that waits its turn has less to tell than the one whose turn it is. */
        if (its && *its &&
            (!note || (strstr(note, NODE_RESERVATION) && !strstr(its, NODE_RESERVATION))))
            note = its;
    }
    note = *roster->trouble.text ? roster->trouble.text : note;
    const char *state = is_leaving(request)          ? extra ? "Cleaning" : "Deleting"
                        : *roster->trouble.text      ? "NodeAllocating"
                        : online == wanted && !extra ? "Running"
                                                     : "Updating";
    struct error text;
    error_write(&text, "%lld of %lld attached: %s", online, wanted, note ? note : "");
    return json_pack("{ss ss? sI sI sO so}", "state", state, "error", note ? text.text : NULL,
                     "wanted", wanted, "attached", online, "scalarResource",
                     json_at(request, "spec", "resource"), "resources", entries);
}

json_t *spread_plan(const struct spread *spread)
{
    struct roster roster = {.spread = spread};
    demand_read(&roster.demand, spread->request);
    if (!is_leaving(spread->request)) {
        roster.trouble = roster.demand.problem;
        keep_members(&roster);
        if (!*roster.trouble.text)
            add_members(&roster);
    }
    json_t *status = describe(&roster);
    free(roster.members);
    strings_done(&roster.new_names);
    return status;
}
