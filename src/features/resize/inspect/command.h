/* `kerf resize`, which needs only the rights to get and patch the pod. */
#pragma once

#include "core/command.h"

extern const struct command resize_commands[];
