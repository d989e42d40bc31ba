/* What kubelet and the API server are told of a kind's wares. No I/O. */
#pragma once

#include "agent/plugin.h"
#include "device/intel/kinds.h"

/* Keeps a device list well within the 4 MiB that kubelet reads. */
enum { MOST_IDS = 30000 };

/* The full name of a type of ware. The caller frees it. */
char *answer_resource(const struct intel_kind *kind, const char *type);

/* For plugin_set_devices(). */
Dp__DeviceList *answer_devices(const struct wares *wares, const char *type);

/* Fills in what a container gets for these ids. Fails for one that is unknown or unhealthy. */
int answer_allocate(const struct wares *wares, const char *type, char *const *ids, size_t n_ids,
                    Dp__Edits *edits, struct error *err);

/* Adds the ids that the policy prefers to an empty list. Those that are required come first. */
int answer_prefer(const struct intel_setup *setup, const Dp__Choice *choice, struct strings *chosen,
                  struct error *err);

/*
 * The merge patch that gives a Node the wares' amounts and booked cards, and takes away those that
 * are gone. NULL if it has just those. The caller owns it.
 */
json_t *answer_node(const struct intel_kind *kind, const struct wares *wares, const json_t *node);
