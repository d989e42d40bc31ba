#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/flags.h"
#include "cli/commands.h"
#include "simulate/csv.h"
#include "simulate/dump.h"
#include "simulate/report.h"
#include "simulate/tables.h"

enum { MAX_SEEDS = 1000 };

struct options {
    const char *nodes, *pods, *cluster, *share, *inflate, *seeds, *seed, *output, *plot,
        *placements;
    struct strings policy_flags, configs;
};

struct simulation {
    struct options options;
    struct strings policies, notes;
    int64_t share;
    struct settings settings;
    struct workload workload;
    struct report report;
    struct buf placements;

    size_t runs_done;
    int64_t next_progress;
    bool progress_shown;
};

static void simulation_done(struct simulation *sim)
{
    for (size_t i = 0; i < sim->report.n_results; i++)
        free(sim->report.results[i].runs);
    strings_done(&sim->options.policy_flags);
    strings_done(&sim->options.configs);
    strings_done(&sim->policies);
    strings_done(&sim->notes);
    settings_done(&sim->settings);
    workload_done(&sim->workload);
    buf_done(&sim->placements);
}

/* One name stands for both policies, NODE/CARD gives each its own, and "+" makes a list. */
static int set_policy(struct settings *settings, const char *policy, struct error *err)
{
    AUTO_FREE char *node = xstrdup(streq(policy, "hami")             ? "binpack/spread"
                                   : streq(policy, "topology-aware") ? "binpack/topology-aware"
                                                                     : policy);
    char *card = node;
    strsep(&card, "/");
    for (char *plus; card && (plus = strchr(card, '+'));)
        *plus = ',';
    if (settings_set(settings, "nodeSchedulerPolicy", node, err) < 0 || (card && !*card) ||
        settings_set(settings, "gpuSchedulerPolicy", card ? card : node, err) < 0)
        return error_set(err,
                         "--policy \"%.64s\": expected least-waste, hami, binpack, spread, "
                         "topology-aware, or NODE/CARD such as spread/binpack",
                         policy);
    return 0;
}

static int read_number(const char *flag, const char *text, int64_t most, int64_t *ret,
                       struct error *err)
{
    if (text && !text_to_int(text, 1, most, ret))
        return error_set(err, "--%s \"%.32s\": expected a whole number from 1 to %lld", flag, text,
                         (long long)most);
    return 0;
}

static int read_policies(struct simulation *sim, struct error *err)
{
    for (size_t i = 0; i < sim->options.policy_flags.count; i++)
        strings_split(&sim->policies, sim->options.policy_flags.items[i]);
    if (!sim->policies.count)
        strings_add(&sim->policies, "least-waste");
    if (sim->policies.count > MAX_POLICIES)
        return error_set(err, "--policy: at most %d can be compared", MAX_POLICIES);
    for (size_t i = 0; i < sim->policies.count; i++)
        if (set_policy(&sim->settings, sim->policies.items[i], err) < 0)
            return -1;
    return 0;
}

static bool same_file(const char *a, const char *b)
{
    struct stat x, y;
    return a && b && stat(a, &x) == 0 && stat(b, &y) == 0 && S_ISREG(x.st_mode) &&
           x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

/* A long run should not end in a file that cannot be written, or write over its own input. */
static int check_output(const struct options *options, const char *flag, const char *path,
                        struct error *err)
{
    if (!path)
        return 0;
    bool is_input = same_file(path, options->nodes) || same_file(path, options->pods) ||
                    same_file(path, options->cluster);
    for (size_t i = 0; i < options->configs.count; i++)
        is_input |= same_file(path, options->configs.items[i]);
    if (is_input)
        return error_set(err, "--%s %s: that is an input file", flag, path);
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return error_set(err, "--%s %s: that is a folder", flag, path);
    AUTO_FREE char *folder = path_folder(path);
    if (access(file_exists(path) ? path : folder, W_OK) < 0)
        return error_set(err, "--%s %s: %s", flag, path, strerror(errno));
    return 0;
}

static int check_options(struct simulation *sim, struct error *err)
{
    const struct options *options = &sim->options;
    struct report *report = &sim->report;
    if (options->cluster ? options->nodes || options->pods : !options->nodes || !options->pods)
        return error_set(err,
                         "give either --nodes and --pods, or --cluster; see kerf simulate --help");
    if (options->share && !options->cluster)
        return error_set(err, "--share goes with --cluster; in a table, change gpu_milli");
    if (!streq(options->output, "text") && !streq(options->output, "json"))
        return error_set(err, "--output \"%.32s\": expected text or json", options->output);
    if (options->plot && (streq(options->plot, options->placements) ||
                          same_file(options->plot, options->placements)))
        return error_set(err, "--plot and --placements name the same file");
    if (options->inflate) {
        char *end;
        report->inflate = strtod(options->inflate, &end);
        if (*end || !(report->inflate >= 0.01 && report->inflate <= 10))
            return error_set(err,
                             "--inflate \"%.32s\": expected a number from 0.01 to 10, such as 1.3",
                             options->inflate);
    }
    int64_t runs = 1, seed = options->seeds || options->inflate;
    if (read_number("seeds", options->seeds, MAX_SEEDS, &runs, err) < 0 ||
        read_number("seed", options->seed, INT32_MAX, &seed, err) < 0 ||
        read_number("share", options->share, 100, &sim->share, err) < 0 ||
        check_output(options, "plot", options->plot, err) < 0 ||
        check_output(options, "placements", options->placements, err) < 0 ||
        settings_load(&sim->settings, &options->configs, NULL, err) < 0)
        return -1;
    report->n_runs = (size_t)runs;
    report->first_seed = (uint64_t)seed;
    return read_policies(sim, err);
}

static int load_tables(struct simulation *sim, struct error *err)
{
    const struct options *options = &sim->options;
    AUTO(buf) nodes = {0};
    AUTO(buf) pods = {0};
    if (file_read(options->nodes, CSV_MAX_BYTES, &nodes, err) < 0 ||
        tables_read_nodes(&sim->workload, options->nodes, &nodes, err) < 0 ||
        file_read(options->pods, CSV_MAX_BYTES, &pods, err) < 0)
        return -1;
    if (tables_read_pods(&sim->workload, options->pods, &pods, err) < 0)
        return -1;
    tables_note_unknown_models(&sim->workload, &sim->notes);
    return 0;
}

static int load_dump(struct simulation *sim, struct error *err)
{
    const char *path = sim->options.cluster;
    bool piped = streq(path, "-");
    FILE *file = piped ? stdin : fopen(path, "re");
    if (!file)
        return error_set(err, "%s: %s", path, strerror(errno));
    int result = dump_read(&sim->workload, file, piped ? "standard input" : path, &sim->settings,
                           &sim->notes, err);
    if (!piped)
        fclose(file);
    if (result == 0 && sim->share)
        *APPEND(sim->notes.items, sim->notes.count) =
            xprintf("containers that ask for one whole card, and here take %d%% of one: %zu",
                    (int)sim->share, workload_share_cards(&sim->workload, (int32_t)sim->share));
    return result;
}

static int load(struct simulation *sim, struct error *err)
{
    const struct options *options = &sim->options;
    if ((options->cluster ? load_dump(sim, err) : load_tables(sim, err)) < 0)
        return -1;
    if (!sim->workload.n_cards)
        return error_set(err, "%s: no node has a card",
                         options->cluster ? options->cluster : options->nodes);
    if (options->cluster && !sim->workload.n_jobs)
        return error_set(err, "%s: no pod asks for a card", options->cluster);
    return sim->workload.n_jobs ? 0
                                : error_set(err, "%s: has a header, but no pods", options->pods);
}

/* A terminal gets one line that is rewritten; a log gets a line every few seconds. */
static void show_progress(void *arg, double part_done)
{
    struct simulation *sim = arg;
    if (now_ms() < sim->next_progress)
        return;
    bool terminal = isatty(STDERR_FILENO);
    size_t runs = sim->report.n_runs * sim->report.n_results;
    fprintf(stderr, "simulating: %.0f%% done, run %zu of %zu%s",
            100 * ((double)sim->runs_done + part_done) / (double)runs, sim->runs_done + 1, runs,
            terminal ? "\r" : "\n");
    sim->progress_shown = terminal;
    sim->next_progress = now_ms() + (terminal ? 200 : 5000);
}

/* For each seed, all policies get the same pods in the same order. */
static int run_all(struct simulation *sim, struct error *err)
{
    struct report *report = &sim->report;
    report->workload = &sim->workload;
    report->notes = &sim->notes;
    for (size_t i = 0; i < sim->policies.count; i++)
        report->results[report->n_results++] = (struct result){
            sim->policies.items[i], xcalloc(report->n_runs, sizeof(struct outcome))};
    buf_printf(&sim->placements, "pod,node,cards\n");
    sim->next_progress = now_ms() + 1000;
    for (size_t run = 0; run < report->n_runs; run++) {
        AUTO(arrivals) arrivals = {0};
        if (arrivals_make(&arrivals, &sim->workload, report->first_seed + run, report->inflate,
                          err) < 0)
            return -1;
        for (size_t i = 0; i < report->n_results; i++, sim->runs_done++) {
            bool recorded = sim->options.placements && !sim->runs_done;
            struct replay replay = {&sim->workload, &arrivals,
                                    &sim->settings, recorded ? &sim->placements : NULL,
                                    show_progress,  sim};
            if (set_policy(&sim->settings, report->results[i].policy, err) < 0)
                return -1;
            replay_run(&replay, &report->results[i].runs[run]);
        }
    }
    if (sim->progress_shown)
        fputs("\033[K", stderr);
    if (sim->options.placements && sim->runs_done > 1)
        strings_add(&sim->notes, "the placements file is that of the first policy's first run");
    return 0;
}

/* Writes in place, since the path may be a pipe or a device. NULL is standard output. */
static int write_out(const char *path, const struct buf *bytes, struct error *err)
{
    FILE *file = path ? fopen(path, "we") : stdout;
    bool written = file && fwrite(buf_text(bytes), 1, bytes->length, file) == bytes->length;
    if (file)
        written &= (path ? fclose(file) : fflush(file)) == 0;
    return written ? 0 : error_set(err, "%s: %s", path ? path : "standard output", strerror(errno));
}

static int write_results(const struct simulation *sim, struct error *err)
{
    const struct options *options = &sim->options;
    AUTO(buf) text = {0};
    AUTO(buf) picture = {0};
    (streq(options->output, "json") ? report_json : report_text)(&sim->report, &text);
    if (options->plot)
        report_svg(&sim->report, &picture);
    if ((options->plot && write_out(options->plot, &picture, err) < 0) ||
        (options->placements && write_out(options->placements, &sim->placements, err) < 0))
        return -1;
    return write_out(NULL, &text, err);
}

int command_simulate(int argc, char **argv, struct error *err)
{
    AUTO(simulation) sim = {.options.output = "text"};
    struct options *o = &sim.options;
    const struct flag flags[] = {
        {"nodes", "FILE", "CSV: sn, cpu_milli, memory_mib, gpu, model", &o->nodes, NULL},
        {"pods", "FILE", "CSV: name, cpu_milli, memory_mib, num_gpu, gpu_milli, gpu_spec", &o->pods,
         NULL},
        {"cluster", "FILE", "kubectl get nodes,pods -A, as JSON or YAML; - for a pipe", &o->cluster,
         NULL},
        {"share", "PERCENT", "with --cluster: what if one-card pods took this much of it",
         &o->share, NULL},
        {"policy", "NAMES", "least-waste (default), hami, binpack, spread, NODE/CARD", NULL,
         &o->policy_flags},
        {"inflate", "FACTOR", "shuffle; drop or copy pods to this multiple of the cluster",
         &o->inflate, NULL},
        {"seeds", "N", "run N shuffles, and report the mean", &o->seeds, NULL},
        {"seed", "N", "shuffle, starting from this seed", &o->seed, NULL},
        {"output", "FORMAT", "text or json; also -o", &o->output, NULL},
        {"o", "FORMAT", NULL, &o->output, NULL},
        {"plot", "FILE", "draw allocation against arrived demand, as SVG", &o->plot, NULL},
        {"placements", "FILE", "write pod,node,cards for the first run, as CSV", &o->placements,
         NULL},
        FLAG_CONFIG(&o->configs),
        {0},
    };
    const struct usage usage = {
        "simulate",
        "Offers pods to an empty cluster, one by one, with the scheduler's own code, and reports\n"
        "how much GPU they get. It needs no cluster and changes none.",
        "  kubectl get nodes,pods -A -o json | kerf simulate --cluster -\n"
        "  kerf simulate --nodes nodes.csv --pods pods.csv --placements where.csv\n"
        "  kerf simulate --nodes nodes.csv --pods pods.csv --policy least-waste,hami \\\n"
        "      --inflate 1.3 --seeds 10 --plot allocation.svg\n",
        flags};
    int result = flags_parse(&usage, argc, argv, err);
    if (result)
        return result;
    if (check_options(&sim, err) < 0 || load(&sim, err) < 0 || run_all(&sim, err) < 0)
        return -1;
    return write_results(&sim, err);
}
