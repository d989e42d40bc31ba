#pragma once

#include "control/hooks.h"

extern const struct control_hooks query_control_hooks;
