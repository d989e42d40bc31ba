/* Rewrites of a new pod's resources into other names. Each can be repeated. */
#pragma once

#include "model/classes.h"
#include "model/settings.h"

/* Whether a container names one of Koordinator's GPU resources. */
bool respell_is_needed(const json_t *spec);

/* Turns those into a share. Errors name the container. */
int respell_gpus(json_t *spec, const struct settings *settings, struct error *err);

/* Turns cpu and memory into the tier's resources, if it is batch or mid. */
void respell_host(json_t *spec, enum tier tier);

/* Copies the containers' batch resources into the annotation that Koordinator's agent reads. */
void respell_note_batch(json_t *pod);
