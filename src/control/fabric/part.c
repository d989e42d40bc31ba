#include "control/parts.h"

static void *start(struct control *control, UNUSED struct error *err)
{
    return control;
}

const struct control_part fabric_part = {.name = "fabric", .start = start};
