#pragma once

#include "inspect/hooks.h"

extern const struct inspect_hooks gang_inspect;
