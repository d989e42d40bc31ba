/* What the ledger knows of a node whose agent is a DRA driver. */
#pragma once

#include "core/ledger.h"
#include "features/dra/model/attributes.h"

/* The ledger hook `read_node`. */
int dra_read_node(struct node_resources *resources, const json_t *node, struct error *err);

/* NULL if the node has published none. Selectors then know only what HAMi's annotation says. */
const struct dra_facts *node_facts(const struct node *node);

/* Whether its container runtime is known to start a container without its CDI devices. */
bool node_lacks_cdi(const struct node *node);

/* A card of the node, or one of its MIG slices. False for a slice that its facts lack. */
bool node_describe_device(const struct node *node, const struct device *device, bool is_mig,
                          struct dra_device *ret);

/* NULL if kerf is built without slices. */
const struct device_kind *mig_device_kind(void);
