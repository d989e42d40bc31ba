/* What `kerf why` says of resizes and notices. */
#pragma once

#include "inspect/hooks.h"

extern const struct inspect_hooks resize_inspect;
