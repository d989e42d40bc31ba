/* Translates a new pod's resources into other names. Translating twice changes nothing more. */
#pragma once

#include "core/settings.h"
#include "features/colocation/model/qos.h"
#include "features/colocation/plan/namespace_rules.h"

/* Whether a container names one of Koordinator's GPU resources, by its present or its older name.
 */
bool translate_names_gpus(const json_t *spec);

/* Turns Koordinator's GPU resources into those of a share. Errors name the container. */
int translate_gpus(json_t *spec, const struct settings *settings, struct error *err);

/* Gives batch resources their present names. Errors name the container. */
int translate_older_batch_names(json_t *spec, struct error *err);

/*
 * Turns cpu and memory, the pod's own too, into batch or mid resources, and leaves as little of
 * them as the rules allow. A pod of another tier is left alone.
 */
void translate_cpu_memory(json_t *pod, enum koord_tier tier, const struct namespace_rules *rules);

/* Copies the containers' batch resources into the annotation that Koordinator's agent reads. */
void translate_annotate_batch(json_t *pod);
