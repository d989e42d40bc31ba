/*
 * The JSON keys of the config's layers, as tables that say where each goes in a struct
 * colocation_strategy. Only config.c uses this.
 */
#pragma once

#include "features/colocation/model/config.h"

enum { MAX_PERCENT = 100000 };

/*
 * The ways in which reading a value can fail. WRONG_TYPE in any layer makes the config invalid.
 * OUT_OF_RANGE does so only in the top layer; a layer for nodes just loses its values.
 */
enum { WRONG_TYPE = -1, OUT_OF_RANGE = -2 };

/* One JSON key of a layer. Each table of them ends with a zeroed row. */
struct config_field {
    const char *name;
    enum { SWITCH, NUMBER, RATIO, KEYWORD, DURATIONS, MODEL_RATIOS, RESOURCE_RATIOS } type;
    int32_t min, max;            /* a RATIO with no `max` may be anything above 0 */
    size_t offset;               /* in struct colocation_strategy */
    const char *const *keywords; /* any other text means the first */

    /* The policies of eviction that read it. A bad value only switches them off. */
    unsigned policies;
};

extern const struct colocation_strategy colocation_defaults;
extern const struct config_field colocation_fields[], threshold_fields[], collect_fields[],
    normalization_fields[], amplification_fields[];
extern const char *const memory_measures[];

/* The keys of one entry of `ratioModel`, by whether hyper-threads and turbo are on. */
extern const char *const model_ratio_names[2][2];

/* Looks a key up in any letter case. A null value counts as absent. */
json_t *config_find(const json_t *object, const char *name);

/*
 * Lays an object over `strategy`, which stays as it was if any value is wrong. Keys that have no
 * effect go to `notes`, but for those in `structure`, which ends with NULL. Both may be NULL.
 */
int config_overlay(const struct config_field *fields, json_t *object, const char *const *structure,
                   struct colocation_strategy *strategy, struct strings *notes, struct error *err);

void config_note(struct strings *notes, const char *format, ...) PRINTF(2, 3);
void config_note_unused(struct strings *notes, const char *key, const json_t *value);

/* The policies of eviction that a strategy has on. */
unsigned config_policies_on(const struct colocation_strategy *strategy);

/* Notes the keys of `object` that only policies outside `on` read. */
void config_note_idle(const json_t *object, unsigned on, const struct colocation_strategy *strategy,
                      struct strings *notes);

/* Resets the thresholds that no policy that is on reads, so that equal policies are equal bytes. */
void config_drop_idle(struct colocation_strategy *strategy);

/* Adds to `object` the thresholds of eviction that differ from their defaults. */
void config_encode_evictions(const struct colocation_strategy *strategy, json_t *object);
