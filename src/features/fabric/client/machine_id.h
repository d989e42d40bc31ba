/* How the composable resource operator gets from a Node to the fabric's machine. */
#pragma once

#include "features/fabric/client/protocol.h"

/*
 * Each returns an ID, which lasts as long as the exchange, or NULL if the back end must return.
 * The first gives the Node's providerID without `prefix`, which it must have.
 */
const char *machine_id_by_provider_id(struct fabric_exchange *exchange, const char *prefix);

enum machine_kind { OPENSHIFT_MACHINE, METAL3_MACHINE, N_MACHINE_KINDS };

/* Follows annotations: Node, machine, BareMetalHost. The machine is tried as `first` first. */
const char *machine_id_by_host(struct fabric_exchange *exchange, enum machine_kind first);

/* The outcome of an operation for which the fabric has no machine. */
enum fabric_outcome machine_unknown(const struct fabric_exchange *exchange);
