#include "control/parts.h"

static void *start(struct control *control, UNUSED struct error *err)
{
    return control;
}

const struct control_part lend_part = {.name = "lending", .start = start};
