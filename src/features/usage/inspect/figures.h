/* The parts of the report, as JSON. docs/usage.md lists their keys. The caller owns each result. */
#pragma once

#include "features/usage/model/node_report.h"

/* What a group of rows comes to. */
struct group_sums {
    struct usage_sums sums;
    double cards_by_kind[N_BOOKED_KINDS];
};

void group_sums_add(struct group_sums *group, enum booked_kind kind, const struct usage_sums *more);

/* An object that starts with this key and name, unless `key` is NULL. */
json_t *figures_of_group(const char *key, const char *name, const struct group_sums *group);

struct time_span {
    int64_t from, to;
};

/* One item of `pods`, with nothing measured. `pod->shares` are not read. */
json_t *figures_of_pod(const struct measured_pod *pod, const char *node, const char *team,
                       struct time_span period);

/* The keys that measurements add to that. An idle share is taken to have stayed so until `now`. */
json_t *figures_of_shares(const struct measured_pod *pod, int64_t now);
