/*
 * What a namespace's ResourceQuotas and LimitRanges demand of a pod's cpu and memory. They are
 * checked after admission has made the pod a borrower, so the translation must satisfy them.
 */
#pragma once

#include "features/colocation/model/config.h"

struct namespace_rules {
    bool needs_stated; /* each container must name cpu and memory, if only with a zero */
    struct amount_rule {
        int64_t least;  /* of a container's request, in thousandths; 0 for any */
        int64_t ratio;  /* the most of its limit over its request, in thousandths; 0 for any */
        bool is_on_pod; /* one of those two is demanded of the pod's total */
    } of[N_NATIVE_RESOURCES];
};

extern const struct field_mask namespace_quota_mask[], limit_range_mask[];

/* `quotas` and `limit_ranges` have the objects of all namespaces, by "namespace/name". */
struct namespace_rules namespace_rules_read(const json_t *quotas, const json_t *limit_ranges,
                                            const char *namespace);

/* Whether a request of zero is refused, so that no pod of the namespace can be BestEffort. */
bool namespace_rules_refuse_zero(const struct namespace_rules *rules);

/* The least request that passes, for a container that passed with this one. All in thousandths. */
int64_t amount_rule_least_request(const struct amount_rule *rule, int64_t request, int64_t limit);
