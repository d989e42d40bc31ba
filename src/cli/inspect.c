#include "cli/inspect.h"

#include <stdio.h>
#include <unistd.h>

#include "inspect/report.h"

enum { WATCH_MS = 2000, LEASES_EVERY = 5 };

/* Static, since its watches last as long as the process. */
static struct view view;
static struct view_options options;

static bool takes_value(const struct flag *flags, const char *word)
{
    for (const struct flag *flag = flags; flag->name && *word == '-'; flag++)
        if (flag->placeholder && streq(word + strspn(word, "-"), flag->name))
            return true;
    return false;
}

int find_command(int argc, char **argv)
{
    AUTO_FREE struct flag *flags = view_flags(&options);
    int at = 1;
    while (at < argc && *argv[at] == '-')
        at += 1 + takes_value(flags, argv[at]);
    return at < argc ? at : 1;
}

/* Takes the one word that is no flag, if `ret_word` is not NULL, and then the flags. */
static int begin(struct usage usage, int argc, char **argv, const char **ret_word,
                 struct error *err)
{
    AUTO_FREE struct flag *flags = NULL, *common = view_flags(&options);
    flags_add(&flags, usage.flags);
    flags_add(&flags, common);
    usage.flags = flags;
    int kept = 1;
    bool is_value = false, names_pod = text_starts(usage.command, "why");
    for (int i = 1; i < argc; i++) {
        char *word = argv[i];
        bool plain = *word != '-' && !is_value;
        is_value = !is_value && takes_value(flags, word);
        if (plain && ret_word &&
            (!*ret_word || (names_pod && (streq(*ret_word, "pod") || streq(*ret_word, "pods")))))
            *ret_word = word;
        else
            argv[kept++] = word;
    }
    int result = flags_parse(&usage, kept, argv, err);
    if (result)
        return result;
    /* For kubectl an empty value is none, which scripts rely on. */
    for (const struct flag *flag = flags; flag->name; flag++)
        if (flag->value && streq(*flag->value, ""))
            *flag->value = NULL;
    if (text_is_true(options.everywhere))
        options.namespace = NULL;
    if (options.namespace && !text_is_name(options.namespace))
        return error_set(err, "--namespace: \"%.64s\" is not a name", options.namespace);
    return 0;
}

/* Takes `report`. */
static int show(json_t *report, void (*print)(const json_t *, bool, struct buf *), bool watching,
                struct error *err)
{
    const char *no_colour = getenv("NO_COLOR");
    bool terminal = isatty(STDOUT_FILENO) && !streq(getenv("TERM"), "dumb"),
         as_json = streq(options.output, "json");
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
    return fputs(buf_text(&out), stdout) < 0 || fflush(stdout)
               ? error_set(err, "cannot write to the standard output")
               : 0;
}

/* Meanwhile the picture would be old, and would show every agent as away. */
static void wait_for_cluster(void)
{
    for (bool lost = false;; lost = true, view_wait(WATCH_MS)) {
        struct error err;
        AUTO_JSON *node = view_call(&view, "GET", "/api/v1/nodes?limit=1", NULL, NULL, &err);
        if (node && lost)
            fputs("kerf status: the cluster answers again\n", stderr);
        if (node)
            return;
        if (!lost)
            fprintf(stderr, "kerf status: this is out of date: %s; trying again\n", err.text);
    }
}

int command_status(int argc, char **argv, struct error *err)
{
    const char *node = NULL, *watch = NULL;
    const struct flag flags[] = {
        {"watch", NULL, "show it again whenever it changes; also -w", &watch, NULL},
        {"w", NULL, NULL, &watch, NULL},
        {0}};
    int result = begin(
        (struct usage){
            "status [NODE]",
            "Shows each node's cards, what is booked and used of them, and by which pods.",
            "  kerf status\n  kerf status gpu-7 --watch\n  kubectl kerf status --context prod -o "
            "json\n",
            flags},
        argc, argv, &node, err);
    if (result || view_open(&view, &options, err) < 0 || view_read(&view, err) < 0)
        return result ? result : -1;
    if (node && !json_at(view.nodes, node))
        return error_set(err, "there is no node \"%.253s\"", node);
    if (text_is_true(watch) &&
        (view_check_watch(&view, "nodes", err) < 0 || view_check_watch(&view, "pods", err) < 0))
        return -1;
    AUTO_JSON *shown = NULL;
    for (unsigned round = 1;; round++) {
        json_t *report = status_report(&view, options.namespace, node);
        bool same = json_equal(report, shown);
        json_decref(shown);
        shown = report;
        if (!same && show(json_incref(report), status_print, text_is_true(watch), err) < 0)
            return -1;
        if (!text_is_true(watch))
            return 0;
        view_wait(WATCH_MS);
        if (round % LEASES_EVERY == 0) {
            wait_for_cluster();
            view_read_leases(&view);
        }
    }
}

int command_why(int argc, char **argv, struct error *err)
{
    const char *word = NULL;
    int result = begin(
        (struct usage){
            "why POD",
            "Says what a waiting pod lacks and what could serve it, or what a running one holds.",
            "  kerf why train-0 -n ml\n  kerf why ml/train-0\n", NULL},
        argc, argv, &word, err);
    if (result)
        return result;
    if (!word)
        return error_set(err, "name a pod; see kerf why --help");
    word += text_starts(word, "pod/") ? strlen("pod/") : 0;
    const char *slash = strchr(word, '/'), *name = slash ? slash + 1 : word;
    AUTO_FREE char *given = slash ? xstrndup(word, (size_t)(slash - word)) : NULL;
    if (!text_is_name(name) || (given && !text_is_name(given)))
        return error_set(err, "\"%.64s\" is not POD or NAMESPACE/POD", word);
    if (view_open(&view, &options, err) < 0)
        return -1;
    const char *namespace = given               ? given
                            : options.namespace ? options.namespace
                                                : view.kube.config.namespace;
    AUTO(buf) path = {0};
    buf_printf(&path, "/api/v1/namespaces/");
    text_add_url_encoded(&path, namespace ? namespace : "default");
    buf_printf(&path, "/pods/%s", name);
    AUTO_JSON *pod = view_call(&view, "GET", path.data, NULL, NULL, err);
    if (!pod)
        return error_wrap(err, "in the namespace %.63s", namespace ? namespace : "default");
    /* A bound pod says itself what it holds, so the right to get it will do. */
    if (view_read(&view, err) < 0 && !json_at(pod, "spec", "nodeName"))
        return -1;
    json_t *report = why_report(&view, pod);
    return report ? show(report, why_print, false, err)
                  : error_set(err, "the API server sent no Pod");
}

int command_doctor(int argc, char **argv, struct error *err)
{
    int result = begin(
        (struct usage){
            "doctor",
            "Checks the installation, and gives a remedy for each problem. It changes nothing.",
            "  kerf doctor\n  kerf doctor --context prod -o json\n", NULL},
        argc, argv, NULL, err);
    if (result || view_open(&view, &options, err) < 0 || view_read(&view, err) < 0)
        return result ? result : -1;
    json_t *report = doctor_report(&view);
    int problems = 0;
    for_each_json (check, report)
        problems += streq(json_text_at(check, "result"), "problem");
    if (show(report, doctor_print, false, err) < 0)
        return -1;
    return problems ? error_set(err, "%d problem%s", problems, problems == 1 ? "" : "s") : 0;
}
