/* A prepared claim as it is stored on the node. The next agent, of any later release, reads it. */
#pragma once

#include "agent/claims.h"

/* JSON. The caller frees it. */
char *claim_record_encode(const struct prepared_claim *claim);

/* Returns NULL on failure. */
struct prepared_claim *claim_record_decode(const char *text, size_t length, struct error *err);

/* Replaces the claim's `pods` by those that have reserved `object`, a ResourceClaim. */
void claim_read_pods(struct prepared_claim *claim, const json_t *object);

/* Where the API server has a claim. The caller frees the result. */
char *claim_api_path(const char *namespace, const char *name);
