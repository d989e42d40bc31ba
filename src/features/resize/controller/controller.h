/* The module's hooks in control, which are those of resizer.h and reclaimer.h together. */
#pragma once

#include "control/hooks.h"

extern const struct control_hooks resize_control;
