/* Kubelet's calls, as struct dra_handler has them. Their `arg` is the struct dra_driver. */
#pragma once

#include "api/dra/handler.h"

/*
 * Kubelet tries a refused claim again only after a minute or more. So whatever may pass, such as a
 * lack of room or a card that is unhealthy, is waited out within the call.
 */
void dra_prepare(void *arg, const struct claim_ref *claim, struct dra_answer *answer);

int dra_unprepare(void *arg, const char *uid, struct error *err);
