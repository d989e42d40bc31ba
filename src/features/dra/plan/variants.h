/*
 * The variants of a pod with claims: the ways in which its requests can become plain ones.
 *
 * A request can have alternatives. `All` is as many cards as a node has that match, which differs
 * from node to node. And a request for a MIG slice takes the smallest profile that it selects,
 * which differs from model to model. A variant makes one choice for each request, all of one kind
 * of device. Earlier requests' preferences weigh more.
 */
#pragma once

#include "features/dra/model/claims.h"

enum { MAX_VARIANTS = 64 };

/*
 * Fills claims->wanted with this variant of the claims that the pod carries, or with the first if
 * there are fewer, and sets `n_variants`. Fails if there is none.
 */
int variants_choose(struct ledger *ledger, struct pod_claims *claims, size_t variant,
                    struct error *err);

/* How many of the node's cards the option selects. */
int32_t count_selected_cards(const struct claim_option *option, const struct node *node);
