/* DeviceTaintRules: an administrator's taints on devices, which no ResourceSlice shows. */
#pragma once

#include "features/dra/model/classes.h"

/* A zeroed struct has none. */
struct taint_rules {
    struct taint_rule *first;
    uint64_t changes;
};

/* `key` tells one rule from another. `object` is NULL if it is gone. */
void taint_rules_put(struct taint_rules *rules, const char *key, const json_t *object);
void taint_rules_done(struct taint_rules *rules);

/* Whether the option tolerates all the taints that the rules put on this device of the node. */
bool taints_are_tolerated(const struct taint_rules *rules, const struct device_classes *classes,
                          const struct claim_option *option, const char *node,
                          const struct dra_device *device);
