/* Control's side: a round every few seconds, which plans anew and has the stand-ins follow. */
#pragma once

#include "control/hooks.h"

extern const struct control_hooks autoscale_control;
