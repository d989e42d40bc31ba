/* Decides when a launch may go, and makes the calling thread wait until then. */
#pragma once

#include "meter.h"

/* Returns what meter_stop needs once the launch is made, or NULL if it is not to be measured. */
struct probe *throttle_admit(CUstream stream);

void throttle_after_fork(void);
