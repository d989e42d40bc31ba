/*
 * The files that stand for the prepared claims: a record of each, and one CDI spec of them all.
 *
 * The records are in kubelet's folder, so they last as long as kubelet's own record of the claims.
 * All else can be made again from them. None has to outlast a crash of the node, after which
 * kubelet prepares each claim again.
 *
 * With one spec, a container that has several claims runs the driver's hooks only once.
 */
#pragma once

#include "agent/claims.h"
#include "features/dra/agent/driver.h"

#define CLAIM_CDI_KIND "kerf.io/claim" /* a device's name is its key */

/* Fills agent->claims from the records that an earlier agent has left. */
void claim_files_load(struct dra_driver *driver);

/* Writes the claim's record, unless it is current. */
int claim_files_write_record(const struct dra_driver *driver, const struct prepared_claim *claim,
                             struct error *err);

/* The same for the CDI spec. It does nothing before the node's devices are known. */
int claim_files_write_spec(const struct dra_driver *driver, struct error *err);

/* Removes the claim, if there is one, from its files and from agent->claims. */
int claim_files_forget(struct dra_driver *driver, const char *uid, struct error *err);
