/* The commands that look at a cluster. They are called like those of commands.h. */
#pragma once

#include "base/error.h"

int command_status(int argc, char **argv, struct error *err);
int command_why(int argc, char **argv, struct error *err);
int command_doctor(int argc, char **argv, struct error *err);

/* The place of the command's name, behind any of kubectl's flags. */
int find_command(int argc, char **argv);
