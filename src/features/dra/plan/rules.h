/* The rules (core/pod_rules.h) of a pod with claims: selectors, taints, constraints and sharing. */
#pragma once

#include "features/dra/model/claims.h"

#define REASON_NO_DRIVER "NodeLacksDRADriver"
#define REASON_NO_CDI "NodeRuntimeLacksCDI"
#define REASON_OTHER_NODE "ClaimIsOnAnotherNode"
#define REASON_GIVEN_UP "ClaimIsBeingGivenUp"
#define REASON_NO_ROOM "ClaimDevicesLackRoom"
#define REASON_OTHER_COUNT "NodeHasOtherSelectedCards"

/* With no flags set, and no `choose`. */
extern const struct pod_rules claim_rules;

/* Sets the key and the flags of claims->rules. Fails for a constraint that kerf cannot keep. */
int rules_describe(const struct pod *pod, struct pod_claims *claims, struct error *err);

/* Whether a request for admin access is given this card. */
bool wanted_accepts(const struct pod_claims *claims, const struct wanted_devices *wanted,
                    const struct node *node, const struct device *device);

/* The node on which a claim that the pod joins or follows is, or is about to be; else NULL. */
const char *use_node(const struct claim_use *use);
