/*
 * The commands that belong to no module. main.c lists them, and core/command.h says how they are
 * called. Each reads its flags, checks them, and hands over to the folder that does the work.
 */
#pragma once

#include "core/command.h"

int command_agent(int argc, char **argv, struct error *err);
int command_control(int argc, char **argv, struct error *err);
int command_crds(int argc, char **argv, struct error *err);
int command_probe(int argc, char **argv, struct error *err);
int command_scheduler_config(int argc, char **argv, struct error *err);
int command_settings(int argc, char **argv, struct error *err);
int command_simulate(int argc, char **argv, struct error *err);
int command_ui(int argc, char **argv, struct error *err);
