/* The commands that take cards out of service: `kerf cordon`, `uncordon` and `drain`. */
#pragma once

#include "base/error.h"

int command_cordon(int argc, char **argv, struct error *err);
int command_uncordon(int argc, char **argv, struct error *err);
int command_drain(int argc, char **argv, struct error *err);
