/* A workload from the output of `kubectl get nodes,pods -A`, as JSON or YAML. */
#pragma once

#include <stdio.h>

#include "simulate/workload.h"

/*
 * Pods with cards become jobs, those that run before those that wait. The others stay where they
 * are, and take their processors and memory off their nodes. `name` is what errors call the file.
 * What had to be assumed or left out is added to `notes`.
 */
int dump_read(struct workload *workload, FILE *file, const char *name,
              const struct settings *settings, struct strings *notes, struct error *err);
