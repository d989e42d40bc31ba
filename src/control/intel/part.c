#include "control/parts.h"

static void *start(struct control *control, UNUSED struct error *err)
{
    return control;
}

const struct control_part intel_part = {.name = "intel", .start = start};
