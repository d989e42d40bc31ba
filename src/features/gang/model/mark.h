#pragma once

#include "features/gang/model/gang.h"

/* The ledger hook `read_pod`. A pod with a scheduling gate gets no mark. */
void gang_mark_read(struct pod *pod, const json_t *object, const struct settings *settings);

/* NULL if the pod names no gang. */
const struct gang_mark *gang_mark_find(const struct pod *pod);
