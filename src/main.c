#include <malloc.h>
#include <stdio.h>

#include "cmd/commands.h"
#include "cmd/drain.h"
#include "cmd/inspect.h"
#include "core/module.h"
#include "inspect/command_line.h"

/* --help lists the modules' commands between these two tables. */
static const struct command main_commands[] = {
    {"status", "show each node's cards, and who holds them", command_status},
    {"why", "say why a pod waits, or what it holds", command_why},
    {"doctor", "check the installation", command_doctor},
    {"ui", "serve a live page of the cluster, for a browser", command_ui},
    {"cordon", "keep new pods off a card", command_cordon},
    {"uncordon", "let a card take new pods again", command_uncordon},
    {"drain", "cordon a card, and evict its pods", command_drain},
    {"control", "admit and place pods; runs beside a kube-scheduler", command_control},
    {"agent", "offer a node's cards, and give containers their shares", command_agent},
    {0},
};

static const struct command tool_commands[] = {
    {"probe", "check the memory limit of the container that it runs in", command_probe},
    {"scheduler-config", "print that kube-scheduler's configuration", command_scheduler_config},
    {"crds", "create the CRDs that the cluster lacks", command_crds},
    {"settings", "check settings files, and print what is in effect", command_settings},
    {"simulate", "show what a policy would make of a workload; needs no cluster", command_simulate},
    {0},
};

enum { EXIT_USAGE = 2 };

struct commands {
    struct command *items;
    size_t count;
};

/* `table` may be NULL. */
static void commands_add(struct commands *commands, const struct command *table)
{
    for (; table && table->name; table++)
        *APPEND(commands->items, commands->count) = *table;
}

static struct commands all_commands(void)
{
    struct commands commands = {0};
    commands_add(&commands, main_commands);
    for_each_module (module)
        commands_add(&commands, module->commands);
    commands_add(&commands, tool_commands);
    return commands;
}

static void commands_done(struct commands *commands)
{
    free(commands->items);
}

static void print_help(FILE *out)
{
    AUTO(commands) commands = all_commands();
    fputs("kerf shares GPUs between Kubernetes pods.\n\n"
          "Usage: kerf COMMAND [flags]\n\nCommands:\n",
          out);
    for (size_t i = 0; i < commands.count; i++)
        fprintf(out, "  %-18s %s\n", commands.items[i].name, commands.items[i].about);
    fputs("  version            print the version\n\n"
          "Examples:\n"
          "  kerf status\n"
          "  kerf why train-0 -n ml\n"
          "  kerf control --kubeconfig admin.conf\n"
          "  kerf agent --kubeconfig admin.conf --node-name gpu-7\n"
          "  kerf agent --help\n",
          out);
}

static bool is_help_flag(const char *word)
{
    return streq(word, "--help") || streq(word, "-h");
}

/* As with kubectl, flags may come before the command: `kerf -n ml why train-0`. */
static void move_command_first(int argc, char **argv)
{
    for (int at = find_command(argc, argv); at > 1; at--) {
        char *command = argv[at];
        argv[at] = argv[at - 1];
        argv[at - 1] = command;
    }
}

/* `argv[0]` is the command's name. Returns the exit status. */
static int run_command(int argc, char **argv)
{
    AUTO(commands) commands = all_commands();
    const char *name = argv[0];
    struct error err;
    for (size_t i = 0; i < commands.count; i++) {
        if (!streq(name, commands.items[i].name))
            continue;
        if (commands.items[i].run(argc, argv, &err) >= 0)
            return EXIT_SUCCESS;
        fprintf(stderr, "kerf %s: %s\n", name, err.text);
        return EXIT_FAILURE;
    }
    error_write(&err, "unknown command \"%.64s\"; see kerf --help", name);
    fprintf(stderr, "kerf: %s\n", err.text);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    /* Our threads only wait for the GPU driver, so a malloc arena for each would be wasted. */
    mallopt(M_ARENA_MAX, 1);
    /* No fast bins: malloc would merge them again each time that a large buffer is allocated. */
    mallopt(M_MXFAST, 0);

    if (argc > 1 && !is_help_flag(argv[1]))
        move_command_first(argc, argv);
    if (argc < 2 || !*argv[1]) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (streq(argv[1], "help") || is_help_flag(argv[1])) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (streq(argv[1], "version") || streq(argv[1], "--version")) {
        puts("kerf " KERF_VERSION);
        return EXIT_SUCCESS;
    }
    return run_command(argc - 1, argv + 1);
}
