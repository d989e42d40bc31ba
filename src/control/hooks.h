/*
 * How a module takes part in `kerf control`.
 *
 * The first hooks belong to a running controller: they get the state that `start` returned, and are
 * not called for a module that is switched off. The stateless hooks after them do no I/O, and are
 * always called, also by `kerf doctor`. Any hook may be NULL.
 */
#pragma once

#include "control/control.h"
#include "control/pod_admission.h"
#include "control/warnings.h"

struct cycle;
struct extender_call; /* api/extender/extender.h */

/* One admission request. Its pointers are borrowed. */
struct admission_request {
    const char *kind, *operation, *namespace;
    json_t *object;
    const json_t *old; /* NULL unless it is an update */
    struct strings warnings;
};

/* A family of gauges with samples for each node. There can be many, so they are sent in parts. */
struct node_metric_family {
    const char *name, *help;
    void (*add)(struct buf *out, const struct node_metric_family *family, const struct node *node,
                const struct settings *settings);
};

struct control_hooks {
    /* Returns the controller's state, or NULL on failure. */
    void *(*start)(struct control *control, struct error *err);

    /* control_may_act() has become true: whatever was put off until now is due. */
    void (*resume)(void *state);

    /* A Node in `node_mask`, after the ledger took it. `object` is NULL if it is gone. */
    void (*node_changed)(void *state, const char *name, const json_t *object);

    /* A pod that the ledger has just taken from the watch. */
    void (*pod_changed)(void *state, const struct pod_info *info);

    /* Admission of any kind of object; -1 refuses it. `mutate` edits admission->object in place. */
    int (*mutate)(void *state, struct admission_request *admission, struct error *err);
    int (*validate)(void *state, struct admission_request *admission, struct error *err);

    /* Whether the object names others that the watches have yet to show. The answer waits a bit. */
    bool (*awaits_objects)(const void *state, const struct admission_request *admission);

    /* Whether a new Pod is to be bound with others, so that it needs kerf even with no device. */
    bool (*names_group)(const void *state, const json_t *pod);

    /*
     * Makes room for pods that wait, which come most urgent first. It takes the pods that it has
     * made or is making room for, by setting their places to NULL. The module's plugin must have a
     * `post_filter`, whose cost gives the order among the modules. It is called when a pod finds no
     * node, when room appears, and every few seconds while any pod waits.
     */
    void (*provision)(void *state, struct pod_info **waiting, size_t count);

    /* A placeholder (core/pod.h), or a pod whose victims have gone, names a device to be made. */
    void (*provision_placeholders)(void *state);

    /*
     * This replica has taken the lead, and has listed all anew. The module changes each object to
     * which the last leader may still write a booking, and `is_restoring` until that is done.
     */
    void (*fence)(void *state);

    /* True while the module has yet to read what an earlier leader left. No pod is placed then. */
    bool (*is_restoring)(const void *state);

    /*
     * Called before a filter call is served. It may assume the pod on a node, which is then the
     * answer if kube-scheduler allows that node. Returns true if the pod must wait for now.
     */
    bool (*pre_filter)(void *state, struct pod_info *info);

    /*
     * The next two stand in for the cycle while a pod awaits its group (core/pod_group.h). The
     * first returns the node on which the pod is assumed, or NULL and a reason that lasts. The
     * second takes its bind call over, and will serve it again or refuse it.
     */
    struct node *(*filter_member)(void *state, const struct cycle *cycle, const char **ret_reason);
    void (*permit)(void *state, struct extender_call *call, struct pod_info *info);

    /* Returns true if it has taken the bind over, and will serve it again or refuse it. */
    bool (*pre_bind)(void *state, struct extender_call *call, const struct allocation *assumed);

    /*
     * A victim has been told to go, for a pod whose `evicts_by` is the step of the module's plugin.
     * The module raises the victim's event.
     */
    void (*victim_evicted)(void *state, const struct pod_info *info, const struct pod_info *victim);

    void (*metrics)(void *state, struct buf *out);

    /* The stateless hooks */

    /* For a new pod of kerf's scheduler: adds what its resources imply, before they are read. */
    int (*complete_pod)(struct pod_admission *admission, struct error *err);

    /* For the same pod, once its requests are read; -1 refuses it. */
    int (*check_pod)(const struct pod_admission *admission, struct error *err);

    /* Edits `env`, a copy of a new container's. `is_ours` says whether kerf will place its pod. */
    void (*edit_environment)(json_t *env, const json_t *container, const char *namespace,
                             bool is_ours, const struct settings *settings);

    /* Adds the warnings for an object of any kind. */
    void (*find_warnings)(struct warnings *warnings, const char *kind, const json_t *object,
                          const struct settings *settings);

    void (*ledger_metrics)(const struct ledger *ledger, const struct settings *settings,
                           struct buf *out);
    const struct node_metric_family *node_metrics; /* ends with a zeroed row */
};

/* Starts the modules that options.without does not name. */
int control_start_modules(struct control *control, struct error *err);

/* Whether any running module's `names_group` says so. */
bool control_sees_group(const struct control *control, const json_t *pod);

/* Visits the running modules that have this hook, as `hooks` and `state`. */
#define for_each_control_hook(running, hook)                                                       \
    for (size_t module_at = 0; modules[module_at]; module_at++)                                    \
        for (const struct control_hooks *hooks = modules[module_at]->control; hooks; hooks = NULL) \
            for (void *state = (running)->module_states[module_at]; state && hooks->hook;          \
                 state = NULL)

/* Visits all modules that have this stateless hook, as `hooks`. */
#define for_each_stateless_hook(hook)                                                        \
    for_each_module (hook_module)                                                            \
        for (const struct control_hooks *hooks = hook_module->control; hooks && hooks->hook; \
             hooks = NULL)
