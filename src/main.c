#include <malloc.h>
#include <stdio.h>

#include "cli/commands.h"
#include "cli/inspect.h"

static const struct command {
    const char *name, *about;
    int (*run)(int argc, char **argv, struct error *err);
} commands[] = {
    {"status", "show each node's cards, and who holds them", command_status},
    {"why", "say why a pod waits, or what it holds", command_why},
    {"doctor", "check the installation", command_doctor},
    {"control", "admit and place pods; runs beside a kube-scheduler", command_control},
    {"agent", "offer a node's cards, and give containers their shares", command_agent},
    {"plugin", "offer one kind of Intel device to kubelet", command_plugin},
    {"scheduler-config", "print that kube-scheduler's configuration", command_scheduler_config},
    {"settings", "check settings files, and print what is in effect", command_settings},
    {"simulate", "show what a policy would make of a workload; needs no cluster", command_simulate},
};

static void print_help(FILE *out)
{
    fputs("kerf shares GPUs between Kubernetes pods.\n\n"
          "Usage: kerf COMMAND [flags]\n\nCommands:\n",
          out);
    for (size_t i = 0; i < LENGTH(commands); i++)
        fprintf(out, "  %-18s %s\n", commands[i].name, commands[i].about);
    fputs("  version            print the version\n\n"
          "Examples:\n"
          "  kerf status\n"
          "  kerf why train-0 -n ml\n"
          "  kerf control --kubeconfig admin.conf\n"
          "  kerf agent --kubeconfig admin.conf --node-name gpu-7\n"
          "  kerf agent --help\n",
          out);
}

int main(int argc, char **argv)
{
    /* Our threads only wait for the driver, and an arena for each would be wasted. */
    mallopt(M_ARENA_MAX, 1);
    /* Each large buffer would have the fast bins merged again. */
    mallopt(M_MXFAST, 0);
    for (int at = find_command(argc, argv);
         at > 1 && !streq(argv[1], "--help") && !streq(argv[1], "-h"); at--) {
        char *command = argv[at];
        argv[at] = argv[at - 1];
        argv[at - 1] = command;
    }
    const char *name = argc > 1 ? argv[1] : "";
    if (!*name || streq(name, "help") || streq(name, "--help") || streq(name, "-h")) {
        print_help(*name ? stdout : stderr);
        return *name ? 0 : 2;
    }
    if (streq(name, "version") || streq(name, "--version")) {
        puts("kerf " KERF_VERSION);
        return 0;
    }
    struct error err;
    for (size_t i = 0; i < LENGTH(commands); i++) {
        if (!streq(name, commands[i].name))
            continue;
        if (commands[i].run(argc - 1, argv + 1, &err) >= 0)
            return 0;
        fprintf(stderr, "kerf %s: %s\n", name, err.text);
        return 1;
    }
    error_write(&err, "unknown command \"%.64s\"; see kerf --help", name);
    fprintf(stderr, "kerf: %s\n", err.text);
    return 2;
}
