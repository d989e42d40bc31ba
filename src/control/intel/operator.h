/*
 * Stands in for Intel's device plugin operator.
 *
 *   part.c        flags, and admission
 *   operator.c    follows the resources and what belongs to them
 *   reconcile.c   brings one resource's DaemonSet and status in step
 *   spec.c, daemonset.c, keep.c, status.c, pods.c   the decisions
 */
#pragma once

#include "control/control.h"
#include "control/intel/daemonset.h"
#include "kube/queue.h"
#include "kube/shelf.h"

/* The custom resources of one kind. */
struct rack {
    struct intel *intel;
    const struct intel_kind *kind;
    struct shelf shelf;
};

struct intel {
    struct control *control;
    const char *namespace; /* of the DaemonSets */
    struct surroundings around;
    struct rack *racks;
    size_t n_racks;
    struct shelf functions, regions;
    /* Followed from the first resource on. DaemonSets are those of any namespace. */
    struct shelf daemonsets, pods, configs, accounts;
    json_t *labels;      /* by node, from labels_join() */
    json_t *failures;    /* by key: why the API server refused the last write of its DaemonSet */
    json_t *told;        /* by key: the conditions that events were last raised for */
    struct queue *queue; /* keys are KIND/NAME */
};

void intel_start(struct intel *intel);
void intel_queue_all(struct intel *intel);
void intel_node_changed(struct intel *intel, const char *name, const json_t *node);

/* NULL for a kind that is not Intel's. */
struct rack *intel_rack(const struct intel *intel, const char *kind);

/* Says which other resource selects a node that this one does; else NULL. The caller frees it. */
char *rack_overlap(const struct rack *rack, const json_t *resource);

/* The reference to the object's controller, or NULL. */
const json_t *controller_of(const json_t *object);

/* A work_fn, whose `arg` is the struct intel. */
void reconcile(void *arg, struct work *work);
