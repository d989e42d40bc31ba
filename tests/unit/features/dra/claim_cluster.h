/* A ledger with DRA on, fed with objects as the API server would send them. */
#pragma once

#include "features/dra/model/names.h"
#include "features/dra/plan/bind_steps.h"
#include "sched/explain.h"
#include "teams.h"

/* In a selector, ` stands for a quote. */
#define WHERE(selector) ",'selectors':[{'cel':{'expression':'" selector "'}}]"
#define OF_CARD "device.attributes[`gpu.nvidia.com`]"
#define AMOUNTS(amounts) ",'capacity':{'requests':{" amounts "}}"
#define MEMORY(amount) AMOUNTS("'memory':'" amount "'")
#define OPTION(class, more) "'deviceClassName':'" class "'" more
#define REQUEST(name, class, more) "{'name':'" name "','exactly':{" OPTION(class, more) "}}"
#define REQUESTS(list) "'requests':[" list "]"
#define CARD(more) REQUESTS(REQUEST("gpu", DRA_DRIVER, more))

static inline json_t *with_quotes(json_t *object)
{
    AUTO_FREE char *text = json_write(object);
    for (char *at = text; (at = strchr(at, '`'));)
        *at = '\'';
    json_decref(object);
    struct error err;
    return json_read(text, strlen(text), NULL, &err);
}

/* Takes `object`, which is NULL if it is gone. `kind` is the end of its collection's path. */
static inline void put_object(struct ledger *ledger, const char *kind, const char *namespace,
                              const char *name, json_t *object)
{
    AUTO_JSON *owned = object ? with_quotes(object) : NULL;
    put_quota_object(ledger, kind, namespace, name, owned);
}

static inline void put_class(struct ledger *ledger, const char *name, const char *selector)
{
    put_object(ledger, "/deviceclasses", "", name,
               test_json("{'spec':{'selectors':[{'cel':{'expression':'%s'}}]}}", selector));
}

static inline struct ledger claim_ledger(void)
{
    struct ledger ledger = {0};
    struct error err;
    assert_int_equal(settings_set(test_settings(), "dra", "true", &err), 0);
    put_class(&ledger, DRA_DRIVER,
              "device.driver == `" DRA_DRIVER "` && " OF_CARD ".type == `gpu`");
    put_class(&ledger, MIG_CLASS, "device.driver == `" DRA_DRIVER "` && " OF_CARD ".type == `mig`");
    put_class(&ledger, HAMI_DRIVER, "device.driver == `" HAMI_DRIVER "`");
    put_class(&ledger, "nic", "device.driver == `nic.example.com`");
    return ledger;
}

/* As for pods, a claim's namespace is what stands before the last dash of its name. */
static inline char *namespace_of(const char *name)
{
    return xstrndup(name, (size_t)(strrchr(name, '-') - name));
}

/* Takes `status`, which may be NULL. `devices` is the inside of spec.devices. */
static inline void put_claim_with(struct ledger *ledger, const char *name, const char *devices,
                                  json_t *status)
{
    static int version;
    AUTO_FREE char *namespace = namespace_of(name);
    json_t *object = test_json("{'metadata':{'uid':'claim-%s','resourceVersion':'%d','finalizers':"
                               "['" CLAIM_FINALIZER "']},'spec':{'devices':{%s}}}",
                               name, ++version, devices);
    json_object_set_new(object, "status", status ? status : json_object());
    put_object(ledger, "/resourceclaims", namespace, name, object);
}

static inline void put_claim(struct ledger *ledger, const char *name, const char *devices)
{
    put_claim_with(ledger, name, devices, NULL);
}

static inline struct claim *find_claim(const struct ledger *ledger, const char *name)
{
    AUTO_FREE char *namespace = namespace_of(name), *key = xprintf("%s/%s", namespace, name);
    return claims_find(ledger, key);
}

struct user_spec {
    const char *name;
    const char *claims; /* a comma list */
    const char *node, *labels, *annotations, *scheduler;
    const char *limits; /* of a second container */
    int priority;
    bool from_template, is_leaving;
};

static inline struct pod_info *put_user(struct ledger *ledger, struct user_spec spec)
{
    AUTO_FREE char *namespace = namespace_of(spec.name);
    AUTO_JSON *object = test_json(
        "{'metadata':{'name':'%s','uid':'%s','namespace':'%s','labels':{%s},'annotations':{%s}},"
        "'spec':{'priority':%d,'schedulerName':'%s','resourceClaims':[],'containers':[{'name':'c',"
        "'resources':{'claims':[]}}," WITH_LIMITS("d",
                                                  "%s") "]},"
                                                        "'status':{'resourceClaimStatuses':[]}}",
        spec.name, spec.name, namespace, text_or(spec.labels, ""), text_or(spec.annotations, ""),
        spec.priority, text_or(spec.scheduler, "kerf-scheduler"), text_or(spec.limits, ""));
    json_t *pod_spec = json_at(object, "spec");
    if (spec.node)
        json_object_set_new(pod_spec, "nodeName", json_string(spec.node));
    if (spec.is_leaving)
        json_object_set_new(json_at(object, "metadata"), "deletionTimestamp", json_string("now"));
    AUTO(strings) claims = {0};
    strings_split(&claims, spec.claims);
    for (size_t i = 0; i < claims.count; i++) {
        const char *name = claims.items[i];
        const char *key = spec.from_template ? "resourceClaimTemplateName" : "resourceClaimName";
        json_array_append_new(json_at(pod_spec, "resourceClaims"),
                              json_pack("{ss ss}", "name", name, key, name));
        json_array_append_new(
            json_at(json_array_get(json_at(pod_spec, "containers"), 0), "resources", "claims"),
            json_pack("{ss}", "name", name));
        if (spec.from_template && find_claim(ledger, name))
            json_array_append_new(json_at(object, "status", "resourceClaimStatuses"),
                                  json_pack("{ss ss}", "name", name, "resourceClaimName", name));
    }
    struct pod *pod = pod_read(object, test_settings());
    assert_null(pod->fault);
    return ledger_put_pod(ledger, pod);
}
#define USER(ledger, ...) put_user(ledger, (struct user_spec){.name = __VA_ARGS__})

/* Makes the writes that allocate the claims of an assumed pod. */
static inline void allocate_claims(struct ledger *ledger, struct pod_info *info)
{
    struct bind_step step;
    while (assert_true(assumed_is_valid(info->allocations, 0)), step = bind_next_step(info),
           step.type == STEP_ALLOCATE) {
        AUTO_FREE char *name = xstrdup(claim_name(step.use->claim));
        put_claim_with(ledger, name, "", bind_status(info->allocations, step.use));
    }
}

/* Places the pod, allocates its claims and binds it. */
static inline struct pod_info *run_user(struct ledger *ledger, struct user_spec spec)
{
    struct pod_info *info = put_user(ledger, spec);
    assert_string_equal(outcome(ledger, info), "runs");
    allocate_claims(ledger, info);
    spec.node = info->allocations->node->name;
    return put_user(ledger, spec);
}
#define RUN(ledger, ...) run_user(ledger, (struct user_spec){.name = __VA_ARGS__})

/* "REQUEST=ID:MIB,CORES" for each of the claim's devices. */
static inline const char *booking_of(const struct ledger *ledger, const char *name)
{
    static struct buf text;
    const struct claim_booking *booking = &find_claim(ledger, name)->booking;
    buf_clear(&text);
    for (size_t i = 0; i < booking->count; i++) {
        const struct booked_device *device = &booking->devices[i];
        buf_printf(&text, "%s%s=%s:%d,%d", i ? " " : "", device->request, device->id,
                   device->memory, device->cores);
    }
    return buf_text(&text);
}

/* What the pod is told. It must not fit. */
static inline const char *complaint(struct ledger *ledger, struct pod_info *info)
{
    static char *text;
    assert_int_not_equal(run_cycle(ledger, info, NULL), DECISION_PLACE);
    struct cycle cycle = cycle_begin(ledger, info, 0);
    AUTO_FREE struct node **nodes = list_nodes(ledger, &cycle.n_nodes);
    cycle.nodes = nodes;
    free(text);
    return text = explain_unschedulable(&cycle);
}

static inline int64_t used_memory(const struct node *node, size_t card)
{
    return node_cards(node)->items[card].used.memory;
}
