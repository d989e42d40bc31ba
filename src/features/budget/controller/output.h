/*
 * Writes the pods' capacity labels and the quotas' `status.used`. Both are only for people to read,
 * so they are written one at a time, and give way to binds.
 */
#pragma once

#include "control/control.h"

struct budget_output *output_new(struct control *control);

/* Looks for what is out of date, and goes on writing. Call it every second or so. */
void output_poll(struct budget_output *output);

/* Takes nothing for written, as another replica may have led. */
void output_reset(struct budget_output *output);
