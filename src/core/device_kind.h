/*
 * Device kinds: the sorts of thing that kerf allocates, such as a share of a card.
 *
 * A kind translates between Kubernetes' objects and the ledger, and says which of a node's devices
 * a pod gets. Everything else is the same for all kinds: counting, assuming, binding, preemption,
 * requeueing and reports. A kind does no I/O.
 *
 * A pod has devices of one kind only: the first in the table of modules that it asks for.
 */
#pragma once

#include "core/module.h"
#include "core/request.h"

struct allocation;
struct cycle;
struct device_allocations;
struct node;
struct node_resources;
struct pod;
struct unschedulable_reason;

enum { WHOLE_CARD = 1000000 };

struct device_kind {
    const char *name;  /* a device's `mode` in `kerf status` */
    const char *title; /* for messages, in the plural */

    /*
     * Its devices are the cards that are sold in shares: the cards that policies score, that a
     * cycle's limit applies to, and that the workload profile is about. Exactly one kind has this.
     */
    bool has_shares;

    /*
     * A controller makes its devices to suit the pods that wait. That harms nobody, so a pod evicts
     * others only after the controller has had its turn.
     */
    bool is_made_on_demand;

    bool keeps_init_devices; /* kubelet keeps an init container's devices until the pod ends */
    bool uses_runtime_class; /* its pods are given the setting runtimeClassName */

    /* The words that start its models' full names, the maker's first. Ends with NULL; optional. */
    const char *const *brands;

    /* The name of its virtual resource number `index`, or NULL after the last. Optional. */
    const char *(*virtual_resource)(size_t index, const struct settings *settings);

    /* Adds a pod's requests, in kubelet's order. The requests read before a failure stay. */
    int (*read_requests)(struct requests *out, const json_t *spec, const struct settings *settings,
                         struct error *err);

    /* True if kube-scheduler and kubelet can serve the request by its count alone. Optional. */
    bool (*is_plain)(const struct request *request);

    /* Adds a Node's devices of this kind. The devices read before a failure stay. */
    int (*read_devices)(struct node_resources *resources, const json_t *node,
                        const struct settings *settings, struct error *err);

    /* Fills pod->allocated from a bound pod's annotations. A pod that has none is no error. */
    int (*read_allocation)(struct pod *pod, const json_t *annotations, struct error *err);

    /* The reverse: adds the annotations that the pod is bound with. */
    void (*write_allocation)(const struct allocation *allocation, json_t *annotations);

    /*
     * Picks the pod's devices on one node into an empty `ret`, and stores the node's cost in
     * `ret_cost`; either may be NULL. The node with the lowest cost wins. If the pod does not fit,
     * it fills `why` and returns false. sched/fit_by_name.h does this for most kinds.
     */
    bool (*fit)(const struct cycle *cycle, const struct node *node, struct device_allocations *ret,
                double *ret_cost, struct unschedulable_reason *why);

    /* Whether an assumed allocation can still be bound. */
    bool (*is_valid)(const struct allocation *assumed, int64_t now);

    /*
     * For devices that are made of cards: the most that one of this resource takes of a card of the
     * node, in millionths. It is 0 if none can be made there. Optional.
     */
    int64_t (*part_of_card)(const struct node *node, const char *resource);

    /* For a pod that fits on none of the cycle's nodes: what it lacks. The caller frees it. */
    char *(*explain)(const struct cycle *cycle);
};

/* Visits the kinds of one module. */
#define for_each_kind_of(each, module)                                           \
    for (const struct device_kind *const *each##_row = (module)->kinds, *(each); \
         each##_row && ((each) = *each##_row); each##_row++)

/* Visits the kinds of all modules. `break` leaves only the module. */
#define for_each_device_kind(each)  \
    for_each_module (each##_module) \
        for_each_kind_of (each, each##_module)

/* The kind that has shares. */
const struct device_kind *share_kind(void);

/*
 * Fills an empty `ret` with a pod's requests, and sets `*ret_kind`, which is NULL if there are
 * none. Plain requests for a second kind are left to kubelet, and any other request for a second
 * kind is an error. What could be read stays after a failure, so that the agent can still tell
 * which pod an Allocate call is for.
 */
int requests_read(struct requests *ret, const struct device_kind **ret_kind, const json_t *spec,
                  const struct settings *settings, struct error *err);

/* Whether all of these requests are plain. */
bool requests_are_plain(const struct device_kind *kind, const struct request *requests,
                        size_t count);
