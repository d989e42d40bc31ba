/* The memory that a graph's launch needs. */
#pragma once

#include "driver.h"

/* Takes and charges it, without running anything. */
CUresult graph_prepare(CUgraphExec exec, CUstream stream);

/* Charges whatever the launch itself took besides. Returns `result`. */
CUresult graph_launched(CUresult result);
