/*
 * The ways in which other systems' users write a gang. A pod names its gang in a label, an
 * annotation or its spec. The minimum is on the pod too, or in a PodGroup of that name.
 */
#pragma once

#include "base/json.h"
#include "core/settings.h"

enum gang_source {
    GANG_OF_PLUGINS,
    GANG_OF_KOORDINATOR,
    GANG_OF_KOORDINATOR_LABELS,
    GANG_OF_KOORDINATOR_ANNOTATIONS,
    GANG_OF_KUBERNETES,
    GANG_OF_VOLCANO,
    N_GANG_SOURCES
};

enum status_form { STATUS_NONE, STATUS_OF_PLUGINS, STATUS_OF_VOLCANO };

struct gang_spelling {
    const char *name_at[4];    /* the keys that lead to the gang's name in a Pod */
    const char *minimum_at[5]; /* and to its minimum, in the PodGroup or else in the Pod */
    const char *api;           /* the PodGroup's apiVersion; NULL if there is no PodGroup */
    enum status_form status;
    int32_t timeout;       /* seconds, unless the gang gives its own */
    const char *scheduler; /* it counts only if otherSchedulerNames has this; may be NULL */
};

extern const struct gang_spelling gang_spellings[N_GANG_SOURCES];

/* What a PodGroup says, or a pod where there is none. */
struct gang_terms {
    int32_t minimum, timeout;
};

bool spelling_is_on(const struct gang_spelling *spelling, const struct settings *settings);

/* The spelling in which a Pod names a gang, or NULL. `ret_name` is borrowed from the Pod. */
const struct gang_spelling *pod_gang_spelling(const json_t *pod, const struct settings *settings,
                                              const char **ret_name);

/* The spelling of a PodGroup, or NULL. */
const struct gang_spelling *pod_group_spelling(const json_t *object);

/* `object` is the PodGroup, or the Pod if the spelling has none. Errors name the field. */
int gang_terms_read(struct gang_terms *ret, const struct gang_spelling *spelling,
                    const json_t *object, struct error *err);

/* Adds a sentence for each field of a PodGroup that kerf does not honour. */
void pod_group_list_ignored(struct strings *out, const json_t *object);

/* The same for the annotations of a Pod or a PodGroup, whose gang has this name. */
void annotations_list_ignored(struct strings *out, const json_t *object, const char *name);
