#pragma once

#include "core/command.h"

extern const struct command usage_commands[];
