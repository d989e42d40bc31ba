/* What a pod's booking comes to, and under which heading it is counted. */
#pragma once

#include "core/ledger.h"

enum booked_kind { BOOKED_SHARE, BOOKED_PARTITION, BOOKED_LOAN, BOOKED_CLAIM, N_BOOKED_KINDS };

extern const char *const booked_kind_names[N_BOOKED_KINDS];

struct booked {
    int64_t cards; /* in parts of WHOLE_CARD */
    int64_t mib;
};

/* The larger of its parts of the card's memory and compute. `card` is NULL if it is not known. */
int64_t booked_part(const struct device *card, int64_t mib, int64_t cores);

/* For a pod that is bound to `node`. It is 0 for a pod without NVIDIA's devices. */
struct booked booked_by(const struct pod *pod, const struct node *node);

enum booked_kind booked_kind_of(const struct pod *pod);

/* When the pod was bound, in milliseconds by the wall clock. */
int64_t booked_since(const struct pod *pod);

/* "key=value,key=value" for those of `keys` that the pod has. The caller frees it. */
char *booked_labels(const struct pod *pod, const struct strings *keys);

/* Finds a key in such a list, or in a pod's. Returns NULL, or the value and its length. */
const char *labels_find(const char *labels, const char *key, size_t *ret_length);

/* The name of the team that holds the namespace, which may be the namespace itself. */
const char *team_name_of(const struct ledger *ledger, const char *namespace);
