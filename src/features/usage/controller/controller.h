#pragma once

#include "control/hooks.h"

extern const struct control_hooks usage_control;
