#include "features/gang/model/gang.h"

#include "base/hash.h"
#include "features/gang/model/mark.h"
#include "features/gang/model/names.h"

static const struct state_type member_type = {.size = sizeof(struct gang_member)};

const struct gang_mark *mark_of(const struct pod_info *info)
{
    return gang_mark_find(info->pod);
}

struct gang_member *member_of(struct pod_info *info)
{
    return states_need(&info->states, &member_type);
}

static void drop_gang(struct gang_table *table, struct gang *gang)
{
    HASH_DEL(table->gangs, gang);
    table->n_short -= gang->is_short;
    free(gang->group.members);
    free(gang->key);
    free(gang->namespace);
    free(gang->name);
    free(gang->fault);
    free(gang->last_failure);
    json_decref(gang->object);
    json_decref(gang->ended);
    free(gang);
}

static void gang_table_done(void *arg)
{
    struct gang_table *table = arg;
    struct gang *gang, *next;
    HASH_ITER (hh, table->gangs, gang, next)
        drop_gang(table, gang);
}

static const struct state_type table_type = {.size = sizeof(struct gang_table),
                                             .done = gang_table_done};

struct gang_table *gang_table_of(struct ledger *ledger)
{
    return states_need(&ledger->states, &table_type);
}

struct gang *ledger_gangs(const struct ledger *ledger)
{
    const struct gang_table *table = states_find(&ledger->states, &table_type);
    if (!table)
        return NULL;
    return table->gangs;
}

struct gang *ledger_gang(const struct ledger *ledger, const char *key)
{
    struct gang *all = ledger_gangs(ledger), *found;
    HASH_FIND_STR(all, key, found);
    return found;
}

static struct gang *need_gang(struct ledger *ledger, const struct gang_spelling *spelling,
                              const char *namespace, const char *name)
{
    AUTO_FREE char *key = xprintf("%s/%s/%td", namespace, name, spelling - gang_spellings);
    struct gang *gang = ledger_gang(ledger, key);
    if (gang)
        return gang;
    gang = NEW(gang);
    *gang = (struct gang){.key = MOVE(key),
                          .namespace = xstrdup(namespace),
                          .name = xstrdup(name),
                          .spelling = spelling};
    struct gang_table *table = gang->table = gang_table_of(ledger);
    HASH_ADD_KEYPTR(hh, table->gangs, gang->key, strlen(gang->key), gang);
    return gang;
}

/* With no PodGroup, the oldest member that has valid terms defines the gang. */
static void take_terms_of_members(struct gang *gang)
{
    const struct pod_info *best = NULL;
    for_each_member (info, gang) {
        int order = -1;
        if (best)
            order = compare64(mark_of(info)->fault != NULL, mark_of(best)->fault != NULL);
        if (!order)
            order = compare64(info->pod->leaving, best->pod->leaving);
        if (!order)
            order = compare64(info->pod->since, best->pod->since);
        if (order < 0 || (!order && strcmp(info->pod->name, best->pod->name) < 0))
            best = info;
    }
    if (!best)
        return;
    gang->terms = mark_of(best)->terms;
    set_string(&gang->fault, mark_of(best)->fault);
}

static void update_counts(struct gang *gang)
{
    struct gang_counts *counts = &gang->counts;
    counts->staying = group_count_staying(&gang->group);
    counts->waiting = counts->assumed = counts->running = 0;
    gang->priority = INT32_MIN;
    gang->since = FOREVER;
    gang->latest_since = 0;
    for_each_member (info, gang) {
        counts->waiting += member_waits(info);
        counts->assumed += member_waits(info) && info->allocations;
        counts->running += mark_of(info)->is_running;
        gang->priority = (int32_t)max64(gang->priority, info->pod->priority);
        gang->since = min64(gang->since, info->pod->since);
        if (member_waits(info))
            gang->latest_since = max64(gang->latest_since, info->pod->since);
    }
    if (gang->object)
        gang->since =
            1000 * timestamp_parse(json_text_at(gang->object, "metadata", "creationTimestamp"));
}

/*
 * If two gangs have both lost members, and each took back a part, each could wait for ever for the
 * other's cards. So a gang that has all its replacements then takes all that it lacks, or nothing.
 */
static bool must_refill_at_once(const struct gang *gang)
{
    bool has_begun_alone = gang->phase == GANG_WAITING && gang->counts.assumed;
    return gang->is_short && gang->table->n_short > 1 && gang_lacks(gang) > 1 &&
           gang->counts.waiting >= gang_lacks(gang) && !has_begun_alone;
}

void gang_refresh(struct gang *gang)
{
    if (!gang->spelling->api)
        take_terms_of_members(gang);
    update_counts(gang);
    const struct gang_counts *counts = &gang->counts;
    struct pod_group *group = &gang->group;
    group->n_needed = (size_t)max64(gang->terms.minimum - (int64_t)counts->succeeded, 0);
    bool has_enough = gang->terms.minimum && !gang_lacks(gang);
    gang->has_run = has_enough || (gang->has_run && counts->staying);
    gang->is_binding &= counts->assumed > 0;
    gang->table->n_short -= gang->is_short;
    gang->is_short = gang->has_run && !has_enough;
    gang->table->n_short += gang->is_short;
    group->is_starting = counts->assumed && !has_enough;
    group->is_met = (gang->has_run && !must_refill_at_once(gang)) || gang->is_binding ||
                    gang->terms.minimum == 1;
}

const char *gang_state(const struct gang *gang)
{
    if (!gang->counts.waiting)
        return gang->counts.staying ? "running" : NULL;
    if (gang->group.is_met)
        return gang_lacks(gang) || !gang->counts.staying ? "waiting" : "running";
    if (gang->phase != GANG_WAITING)
        return "assembling";
    return gang_is_complete(gang) ? "waiting" : "incomplete";
}

/* May free the gang. */
static void note_change(struct ledger *ledger, struct gang *gang)
{
    bool was_starting = gang->group.is_starting;
    gang_refresh(gang);
    if (was_starting && !gang->group.is_starting)
        for_each_member (info, gang)
            if (info->pod->node && may_be_victim(ledger, info->pod))
                ledger_note_gain(ledger, &info->allocations->node->generation);
    gang->is_stale = true;
    if (!gang->group.n_members && !gang->object && !json_object_size(gang->ended))
        drop_gang(gang_table_of(ledger), gang);
}

/* An allocation that was made for the gang has no end of its own. */
static void leave_gang(struct ledger *ledger, struct pod_info *info)
{
    struct gang *gang = gang_of(info);
    if (!gang)
        return;
    if (pod_awaits_group(info))
        ledger_release(ledger, info, NULL);
    struct pod_info **at = gang->group.members;
    while (*at != info)
        at++;
    *at = gang->group.members[--gang->group.n_members];
    info->group = NULL;
    *member_of(info) = (struct gang_member){0};
    if (!info->pod->node)
        pod_state_apply(&info->state, POD_CHANCES_CHANGED);
    if (!gang->group.n_members) { /* its PodGroup may see another run, which starts afresh */
        gang->group = (struct pod_group){.members = gang->group.members};
        gang->phase = GANG_WAITING;
        gang->must_be_seen = false;
        gang->paused_until = gang->n_failures = 0;
        memset(&gang->held, 0, sizeof gang->held);
    }
    gang->tried_at = 0;
    note_change(ledger, gang);
}

/* The status keeps an old rejection until kube-scheduler next fails the pod. */
static void note_rejection(struct pod_info *info)
{
    struct gang_member *member = member_of(info);
    const char *text = mark_of(info)->rejection;
    uint64_t rejection = text ? hash_text(1, text) : 0;
    if (rejection != member->rejection && info->pod->version > member->seen_version) {
        member->is_rejected = text;
        member->is_seen &= !text;
    }
    member->rejection = rejection;
}

static void pod_put(struct ledger *ledger, struct pod_info *info)
{
    const struct gang_mark *mark = mark_of(info);
    if (mark && strings_has(&ledger->without, GANG_FEATURE))
        return;
    struct gang *gang = gang_of(info);
    if (gang && !(mark && mark->spelling == gang->spelling && streq(mark->name, gang->name) &&
                  streq(info->pod->namespace, gang->namespace)))
        leave_gang(ledger, info);
    if (!mark)
        return;
    if (!info->group) {
        gang = need_gang(ledger, mark->spelling, info->pod->namespace, mark->name);
        *APPEND(gang->group.members, gang->group.n_members) = info;
        info->group = &gang->group;
        gang->tried_at = 0;
    }
    note_rejection(info);
    note_change(ledger, gang_of(info));
}

static void put_pod_group(struct ledger *ledger, enum gang_source source, const char *namespace,
                          const char *name, const json_t *object, const struct settings *settings)
{
    const struct gang_spelling *spelling = &gang_spellings[source];
    if (!spelling_is_on(spelling, settings))
        return;
    struct gang *gang = need_gang(ledger, spelling, namespace, name);
    int32_t minimum_before = gang->terms.minimum;
    json_decref(gang->object);
    gang->object = json_deep_copy(object);
    gang->terms = (struct gang_terms){0};
    set_string(&gang->fault, NULL);
    struct error err;
    if (object && gang_terms_read(&gang->terms, spelling, object, &err) < 0)
        gang->fault = xstrdup(err.text);
    if (gang->terms.minimum != minimum_before)
        gang->tried_at = 0;
    note_change(ledger, gang);
}

#define PUT(source)                                                                          \
    static void put_##source(struct ledger *ledger, const char *namespace, const char *name, \
                             const json_t *object, const struct settings *settings)          \
    {                                                                                        \
        put_pod_group(ledger, source, namespace, name, object, settings);                    \
    }
PUT(GANG_OF_PLUGINS)
PUT(GANG_OF_KOORDINATOR)
PUT(GANG_OF_KUBERNETES)
PUT(GANG_OF_VOLCANO)

static const struct field_mask pod_group_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("namespace"), KEEP("uid"), KEEP("resourceVersion"),
            KEEP("creationTimestamp"), KEEP_IN("annotations", KEEP(KOORD_GANG "*")),
            KEEP_IN("managedFields", KEEP("manager"),
                    KEEP_IN("fieldsV1", KEEP_IN("f:status", KEEP("f:phase"))))),
    KEEP("spec"),
    KEEP("status"),
    {0},
};

static const struct ledger_source sources[] = {
    {"/apis/scheduling.x-k8s.io/v1alpha1/podgroups", pod_group_mask, .put = put_GANG_OF_PLUGINS},
    {"/apis/scheduling.sigs.k8s.io/v1alpha1/podgroups", pod_group_mask,
     .put = put_GANG_OF_KOORDINATOR},
    {"/apis/scheduling.k8s.io/v1beta1/podgroups", pod_group_mask, .put = put_GANG_OF_KUBERNETES},
    {"/apis/scheduling.k8s.io/v1alpha2/podgroups", pod_group_mask, .put = put_GANG_OF_KUBERNETES},
    {"/apis/scheduling.volcano.sh/v1beta1/podgroups", pod_group_mask, .put = put_GANG_OF_VOLCANO},
    {0},
};

const struct ledger_hooks gang_ledger_hooks = {
    .pod_annotations = (const char *const[]){KOORD_GANG "*", VOLCANO_GROUP, NULL},
    .sources = sources,
    .read_pod = gang_mark_read,
    .pod_put = pod_put,
    .pod_removed = leave_gang,
};

const struct field_mask ended_pod_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("namespace"), KEEP("uid"), KEEP("resourceVersion"),
            KEEP("deletionTimestamp"), KEEP("labels"),
            KEEP_IN("annotations", KEEP(KOORD_GANG "name"), KEEP(VOLCANO_GROUP))),
    KEEP_IN("spec", KEEP("schedulerName"), KEEP("schedulingGroup")),
    KEEP_IN("status", KEEP("phase")),
    {0},
};

static void count_ended(struct gang *gang, const char *uid, int sign)
{
    const char *phase = json_text_at(gang->ended, uid);
    if (streq(phase, "Succeeded"))
        gang->counts.succeeded += (size_t)sign;
    else if (phase)
        gang->counts.failed += (size_t)sign;
    gang->tried_at = 0;
}

struct gang *gang_put_ended(struct ledger *ledger, const json_t *pod,
                            const struct settings *settings)
{
    const char *name, *uid = json_text_at(pod, "metadata", "uid");
    const char *namespace = json_text_at(pod, "metadata", "namespace");
    const char *phase = json_text_at(pod, "status", "phase");
    const struct gang_spelling *spelling = pod_gang_spelling(pod, settings, &name);
    /* A pod that is told to stop, and exits with 0, has not done its work. */
    if (json_at(pod, "metadata", "deletionTimestamp"))
        return NULL;
    if (!spelling || !uid || !namespace || !phase ||
        !scheduler_is_kerfs(json_text_at(pod, "spec", "schedulerName"), settings))
        return NULL;
    struct gang *gang = need_gang(ledger, spelling, namespace, name);
    if (!gang->ended)
        gang->ended = json_object();
    count_ended(gang, uid, -1);
    json_object_set_new(gang->ended, uid, json_string(phase));
    count_ended(gang, uid, 1);
    gang_refresh(gang);
    gang->is_stale = true;
    return gang;
}

void gang_remove_ended(struct ledger *ledger, struct gang *gang, const char *uid)
{
    count_ended(gang, uid, -1);
    json_object_del(gang->ended, uid);
    note_change(ledger, gang);
}
