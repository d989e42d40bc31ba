#pragma once

#include "inspect/hooks.h"

extern const struct inspect_hooks dra_inspect;
