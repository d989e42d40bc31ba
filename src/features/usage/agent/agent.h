#pragma once

#include "agent/hooks.h"

extern const struct agent_hooks usage_agent;
