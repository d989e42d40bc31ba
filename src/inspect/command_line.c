#include "inspect/command_line.h"

#include <stdio.h>
#include <unistd.h>

#include "inspect/owners.h"

static bool takes_value(const struct flag *flags, const char *word)
{
    return flags_match(flags, word, NULL).takes_next;
}

int find_command(int argc, char **argv)
{
    struct cluster_options unused = {0};
    AUTO_FREE struct flag *flags = cluster_flags(&unused);
    for (int at = 1; at < argc; at++) {
        if (*argv[at] != '-')
            return at;
        if (takes_value(flags, argv[at]))
            at++;
    }
    return 1;
}

/* Whether `word`, which may be NULL, names a kind that the command's operand may follow. */
static bool is_kind_of_operand(const char *command, const char *word)
{
    if (streq(word, "pod") || streq(word, "pods"))
        return strstr(command, "POD");
    return word && strstr(command, "KIND") && owner_kind_named(word);
}

/*
 * Removes the command's operand from `argv`, and returns how many words are left. The operand may
 * follow the name of its kind, as it does for kubectl.
 */
static int take_operand(const struct flag *flags, int argc, char **argv, const char *command,
                        const char **ret_kind, const char **ret_operand)
{
    int kept = 1;
    bool is_value = false;
    for (int i = 1; i < argc; i++) {
        char *word = argv[i];
        bool is_plain = *word != '-' && !is_value;
        bool follows_kind = !*ret_kind && is_kind_of_operand(command, *ret_operand);
        is_value = !is_value && takes_value(flags, word);
        if (is_plain && follows_kind)
            *ret_kind = *ret_operand;
        if (is_plain && (!*ret_operand || follows_kind))
            *ret_operand = word;
        else
            argv[kept++] = word;
    }
    return kept;
}

int read_arguments(struct cluster_options *options, struct usage usage, int argc, char **argv,
                   const char **ret_operand, struct error *err)
{
    AUTO_FREE struct flag *flags = NULL, *common = cluster_flags(options);
    flags_add(&flags, usage.flags);
    flags_add(&flags, common);
    usage.flags = flags;
    if (ret_operand)
        argc = take_operand(flags, argc, argv, usage.command, &options->kind, ret_operand);
    int result = flags_parse(&usage, argc, argv, err);
    if (result)
        return result;
    /* kubectl treats an empty value as if the flag were not given, and scripts rely on that. */
    for (const struct flag *flag = flags; flag->name; flag++)
        if (flag->value && streq(*flag->value, ""))
            *flag->value = NULL;
    if (text_is_true(options->all_namespaces))
        options->namespace = NULL;
    if (options->namespace && !text_is_name(options->namespace))
        return error_set(err, "--namespace: \"%.64s\" is not a name", options->namespace);
    return 0;
}

int show_report(const struct cluster_options *options, json_t *report, report_print_fn *print,
                bool watching, struct error *err)
{
    const char *no_colour = getenv("NO_COLOR");
    bool terminal = isatty(STDOUT_FILENO) && !streq(getenv("TERM"), "dumb"),
         as_json = streq(options->output, "json");
    AUTO(buf) out = {0};
    if (watching && terminal && !as_json)
        buf_printf(&out, "\033[H\033[J");
    if (as_json) {
        AUTO_FREE char *text =
            json_dumps(report, JSON_ENSURE_ASCII | (watching ? JSON_COMPACT : JSON_INDENT(2)));
        buf_printf(&out, "%s\n", text);
    } else {
        print(report, terminal && !(no_colour && *no_colour), &out);
    }
    json_decref(report);
    if (fputs(buf_text(&out), stdout) < 0 || fflush(stdout) != 0)
        return error_set(err, "cannot write to the standard output");
    return 0;
}

json_t *open_with_pod(struct cluster *cluster, const struct cluster_options *options,
                      const char *operand, struct error *err)
{
    if (text_starts(operand, "pod/"))
        operand += strlen("pod/");
    const char *name = operand, *slash = strchr(operand, '/');
    AUTO_FREE char *named = NULL;
    if (slash) {
        named = xstrndup(operand, (size_t)(slash - operand));
        name = slash + 1;
    }
    if (!text_is_name(name) || (named && !text_is_name(named))) {
        error_write(err, "\"%.64s\" is not POD or NAMESPACE/POD", operand);
        return NULL;
    }
    if (cluster_open(cluster, options, err) < 0)
        return NULL;
    const char *namespace = text_or(named, options->namespace);
    namespace = text_or(namespace, cluster->kube.config.namespace);
    namespace = text_or(namespace, "default");
    AUTO(buf) path = {0};
    buf_printf(&path, "/api/v1/namespaces/");
    text_add_url_encoded(&path, namespace);
    buf_printf(&path, "/pods/%s", name);
    json_t *pod = cluster_call(cluster, "GET", path.data, NULL, NULL, err);
    if (!pod)
        error_prepend(err, "in the namespace %.63s", namespace);
    return pod;
}
