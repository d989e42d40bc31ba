/* The subcommands. Each gets the arguments from its own name on, and yields -1, 0, or 1 for --help.
 */
#pragma once

#include "base/error.h"
#include "base/text.h"

int command_agent(int argc, char **argv, struct error *err);
int command_control(int argc, char **argv, struct error *err);
int command_plugin(int argc, char **argv, struct error *err);
int command_scheduler_config(int argc, char **argv, struct error *err);
int command_settings(int argc, char **argv, struct error *err);
int command_simulate(int argc, char **argv, struct error *err);

#define FEATURES "slices, lending, fabric, intel"

/* Rows of a flag table that several commands have. */
#define FLAG_CONFIG(list)                                                          \
    {                                                                              \
        "config", "FILE", "settings, as YAML or JSON; may be repeated", NULL, list \
    }
#define FLAG_KUBECONFIG(value)                                                           \
    {                                                                                    \
        "kubeconfig", "FILE", "how to reach the cluster from outside a pod", value, NULL \
    }
#define FLAG_NAMESPACE(value)                                       \
    {                                                               \
        "namespace", "NAME", "where kerf is installed", value, NULL \
    }
#define FLAG_WITHOUT(list)                                                           \
    {                                                                                \
        "without", "FEATURE", "switch off " FEATURES "; may be repeated", NULL, list \
    }
#define FLAG_LOG_LEVEL(value)                                           \
    {                                                                   \
        "log-level", "LEVEL", "debug, info, warn or error", value, NULL \
    }

/* Fails unless a flag's value is a Kubernetes name. */
int require_name(const char *flag, const char *value, struct error *err);

/* Splits the values of --without at commas, and fails for one that is no feature. */
int require_features(struct strings *names, struct error *err);
