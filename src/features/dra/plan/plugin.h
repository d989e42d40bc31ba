#pragma once

#include "sched/plugin.h"

/* Holds back a pod whose claims cannot be served, and says why. */
extern const struct sched_plugin dra_plugin;
