/* `kerf simulate`: its flags, its files and its runs. cmd/simulate/workload.h has the design. */
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/flags.h"
#include "cmd/commands.h"
#include "cmd/simulate/csv.h"
#include "cmd/simulate/dump.h"
#include "cmd/simulate/quotas.h"
#include "cmd/simulate/report.h"
#include "cmd/simulate/tables.h"
#include "core/module.h"

enum { MAX_SEEDS = 1000, MAX_LOAD = 1000, MAX_HOURS = 24 * 365 };

struct simulate_options {
    const char *nodes, *pods, *cluster, *share, *inflate, *seeds, *seed, *output, *plot,
        *placements;
    const char *timed, *load, *hours, *max_duration, *default_scheduler;
    const char *defrag, *movable, *moves_per_hour, *moves;
    struct strings policy_flags, configs, quotas;
};

struct simulation {
    struct simulate_options options;
    struct strings policies, notes;
    struct strings names; /* of the results, each of which has its policy at the same place */
    struct move_options moving;
    int64_t share;
    bool is_timed;
    struct settings settings;
    struct workload workload;
    struct simulation_report report;
    struct buf placements, moves;

    size_t runs_done;
    int64_t next_progress;
    bool progress_shown;
};

static void simulation_done(struct simulation *sim)
{
    for (size_t i = 0; i < sim->report.n_results; i++) {
        free(sim->report.results[i].runs);
        free(sim->report.results[i].timed_runs);
        team_outcome_done(&sim->report.results[i].teams);
    }
    strings_done(&sim->options.quotas);
    strings_done(&sim->options.policy_flags);
    strings_done(&sim->options.configs);
    strings_done(&sim->policies);
    strings_done(&sim->notes);
    settings_done(&sim->settings);
    workload_done(&sim->workload);
    strings_done(&sim->names);
    buf_done(&sim->placements);
    buf_done(&sim->moves);
}

static const char *expand_alias(const char *policy)
{
    if (streq(policy, "hami"))
        return "binpack/spread";
    if (streq(policy, "topology-aware"))
        return "binpack/topology-aware";
    if (streq(policy, "fgd")) /* it leaves the cycle no choice, so the cheapest policy will do */
        return "binpack";
    return policy;
}

/* One name stands for both policies, NODE/CARD gives each its own, and "+" makes a list. */
static int set_policy(struct settings *settings, const char *policy, struct error *err)
{
    AUTO_FREE char *node = xstrdup(expand_alias(policy));
    char *card = node;
    strsep(&card, "/");
    for (char *plus; card && (plus = strchr(card, '+'));)
        *plus = ',';
    if (settings_set(settings, "nodeSchedulerPolicy", node, err) < 0 || (card && !*card) ||
        settings_set(settings, "gpuSchedulerPolicy", text_or(card, node), err) < 0)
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

/* With --defrag each policy runs twice: with moves, and then without. */
static void name_results(struct simulation *sim)
{
    AUTO(strings) given = sim->policies;
    sim->policies = (struct strings){0};
    for (size_t i = 0; i < given.count; i++) {
        if (sim->moving.movable_percent) {
            strings_add(&sim->policies, given.items[i]);
            *APPEND(sim->names.items, sim->names.count) = xprintf("%s+defrag", given.items[i]);
        }
        strings_add(&sim->policies, given.items[i]);
        strings_add(&sim->names, given.items[i]);
    }
}

static int read_policies(struct simulation *sim, struct error *err)
{
    for (size_t i = 0; i < sim->options.policy_flags.count; i++)
        strings_split(&sim->policies, sim->options.policy_flags.items[i]);
    if (!sim->policies.count)
        strings_add(&sim->policies, "least-waste");
    size_t most = sim->moving.movable_percent ? MAX_POLICIES / 2 : MAX_POLICIES;
    if (sim->policies.count > most)
        return error_set(err, "--policy: at most %zu can be compared", most);
    name_results(sim);
    for (size_t i = 0; i < sim->policies.count; i++)
        if (set_policy(&sim->settings, sim->policies.items[i], err) < 0)
            return -1;
    if (sim->options.cluster && strings_has(&sim->policies, "fgd"))
        return error_set(err, "--policy fgd goes with --nodes and --pods");
    return 0;
}

static int read_timing(struct simulation *sim, struct error *err)
{
    const struct simulate_options *options = &sim->options;
    struct timeline_options *timing = &sim->report.timing;
    sim->is_timed = streq(options->timed, "true") || options->load;
    if (sim->is_timed && options->cluster)
        return error_set(err, "--timed and --load go with --nodes and --pods");
    if (sim->is_timed && options->inflate)
        return error_set(err, "--inflate is for pods that never leave; over time, use --load");
    if (sim->is_timed && !options->load && (options->seeds || options->seed))
        return error_set(err, "--timed follows the file's times; for seeds, add --load");
    if (options->hours && !options->load)
        return error_set(err, "--hours goes with --load");
    if (options->max_duration && !sim->is_timed)
        return error_set(err, "--max-duration goes with --timed or --load");
    *timing = (struct timeline_options){.max_duration = FOREVER, .hours = DEFAULT_LOAD_HOURS};
    if (options->load)
        timing->max_duration = DEFAULT_MAX_DURATION;
    if (read_number("load", options->load, MAX_LOAD, &timing->load, err) < 0 ||
        read_number("hours", options->hours, MAX_HOURS, &timing->hours, err) < 0)
        return -1;
    return read_number("max-duration", options->max_duration, INT64_C(3600) * MAX_HOURS,
                       &timing->max_duration, err);
}

static bool same_file(const char *a, const char *b)
{
    struct stat x, y;
    return a && b && stat(a, &x) == 0 && stat(b, &y) == 0 && S_ISREG(x.st_mode) &&
           x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

/* A long run should not end in a file that cannot be written, or write over its own input. */
static int check_output(const struct simulate_options *options, const char *flag, const char *path,
                        struct error *err)
{
    if (!path)
        return 0;
    bool is_input = same_file(path, options->nodes) || same_file(path, options->pods) ||
                    same_file(path, options->cluster);
    for (size_t i = 0; i < options->configs.count; i++)
        is_input |= same_file(path, options->configs.items[i]);
    for (size_t i = 0; i < options->quotas.count; i++)
        is_input |= same_file(path, options->quotas.items[i]);
    if (is_input)
        return error_set(err, "--%s %s: that is an input file", flag, path);
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return error_set(err, "--%s %s: that is a folder", flag, path);
    AUTO_FREE char *folder = path_folder(path);
    const char *changed = file_exists(path) ? path : folder;
    if (access(changed, W_OK) < 0)
        return error_set(err, "--%s %s: %s", flag, path, strerror(errno));
    return 0;
}

static int read_moving(struct simulation *sim, struct error *err)
{
    enum { MAX_MOVES_PER_HOUR = 1000 };
    const struct simulate_options *options = &sim->options;
    if (!streq(options->defrag, "true")) {
        if (options->movable || options->moves_per_hour || options->moves)
            return error_set(err, "--movable, --moves-per-hour and --moves go with --defrag");
        return 0;
    }
    if (!can_move_pods())
        return error_set(err, "--defrag: this build has no defragmentation");
    if (options->moves_per_hour && !sim->is_timed)
        return error_set(err, "--moves-per-hour goes with --timed or --load");
    const char *others[] = {options->plot, options->placements};
    for (size_t i = 0; options->moves && i < LENGTH(others); i++)
        if (streq(options->moves, others[i]) || same_file(options->moves, others[i]))
            return error_set(err, "--moves names the same file as --plot or --placements");
    struct move_options *moving = &sim->moving;
    *moving = (struct move_options){.movable_percent = 100, .per_hour = DEFAULT_MOVES_PER_HOUR};
    if (read_number("movable", options->movable, 100, &moving->movable_percent, err) < 0 ||
        read_number("moves-per-hour", options->moves_per_hour, MAX_MOVES_PER_HOUR,
                    &moving->per_hour, err) < 0)
        return -1;
    return check_output(options, "moves", options->moves, err);
}

static int check_options(struct simulation *sim, struct error *err)
{
    const struct simulate_options *options = &sim->options;
    struct simulation_report *report = &sim->report;
    bool has_only_dump = options->cluster && !options->nodes && !options->pods;
    bool has_only_tables = !options->cluster && options->nodes && options->pods;
    if (!has_only_dump && !has_only_tables)
        return error_set(err,
                         "give either --nodes and --pods, or --cluster; see kerf simulate --help");
    if (options->share && !options->cluster)
        return error_set(err, "--share goes with --cluster; in a table, change gpu_milli");
    if (options->quotas.count && options->cluster)
        return error_set(err, "--quotas goes with --nodes and --pods");
    if (streq(options->default_scheduler, "true") && options->cluster)
        return error_set(err, "--default-scheduler goes with --nodes and --pods; in a dump, pods "
                              "without cards stay where they are");
    if (read_timing(sim, err) < 0 || read_moving(sim, err) < 0)
        return -1;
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
    int64_t runs = 1, seed = 0; /* which keeps the order of the file */
    if (options->seeds || options->inflate || options->load)
        seed = 1;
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

static int read_quota_file(struct simulation *sim, const char *path, struct error *err)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return error_set(err, "%s: %s", path, strerror(errno));
    int result = quotas_read(&sim->workload, file, path, &sim->settings, &sim->notes, err);
    fclose(file);
    return result;
}

static bool has_feature(const char *feature)
{
    for_each_module (module)
        if (streq(module->feature, feature))
            return true;
    return false;
}

static int check_teams(struct simulation *sim, struct error *err)
{
    const struct simulate_options *options = &sim->options;
    const struct workload *workload = &sim->workload;
    tables_note_gangs_of_one(workload, &sim->notes);
    if (workload->quotas)
        quotas_note_mismatches(workload, &sim->notes);
    if (workload->n_gangs && !has_feature("gangs"))
        return error_set(err, "%s: has gangs, and this build has none", options->pods);
    if (workload_has_team_rules(workload) && strings_has(&sim->policies, "fgd"))
        return error_set(err, "--policy fgd knows no quotas or gangs");
    if (workload_has_team_rules(workload) && sim->moving.movable_percent)
        return error_set(err, "--defrag cannot be simulated with quotas or gangs");
    return 0;
}

static int load_tables(struct simulation *sim, struct error *err)
{
    const struct simulate_options *options = &sim->options;
    AUTO(buf) nodes = {0};
    AUTO(buf) pods = {0};
    if (file_read(options->nodes, CSV_MAX_BYTES, &nodes, err) < 0 ||
        tables_read_nodes(&sim->workload, options->nodes, &nodes, err) < 0 ||
        file_read(options->pods, CSV_MAX_BYTES, &pods, err) < 0)
        return -1;
    for (size_t i = 0; i < options->quotas.count; i++)
        if (read_quota_file(sim, options->quotas.items[i], err) < 0)
            return -1;
    enum table_times times = TIMES_IGNORED;
    if (options->load)
        times = TIMES_OPTIONAL;
    else if (sim->is_timed)
        times = TIMES_REQUIRED;
    if (tables_read_pods(&sim->workload, options->pods, &pods, times, err) < 0)
        return -1;
    if (!sim->workload.n_cards)
        return error_set(err, "%s: no node has a card", options->nodes);
    if (!sim->workload.n_jobs)
        return error_set(err, "%s: has a header, but no pods", options->pods);
    if (check_teams(sim, err) < 0)
        return -1;
    tables_note_unknown_models(&sim->workload, &sim->notes);
    if (options->load && !sim->workload.times)
        *APPEND(sim->notes.items, sim->notes.count) = xprintf(
            "the pods have no times, so durations are exponential with a mean of %d minutes",
            MEAN_DURATION / 60);
    if (sim->is_timed || strings_has(&sim->policies, "fgd"))
        sim->workload.signatures =
            workload_signatures(&sim->workload, true, &sim->workload.n_signatures);
    return 0;
}

static int read_dump_file(struct simulation *sim, const char *path, struct error *err)
{
    if (streq(path, "-"))
        return dump_read(&sim->workload, stdin, "standard input", &sim->settings, &sim->notes, err);
    FILE *file = fopen(path, "re");
    if (!file)
        return error_set(err, "%s: %s", path, strerror(errno));
    int result = dump_read(&sim->workload, file, path, &sim->settings, &sim->notes, err);
    fclose(file);
    return result;
}

static int load_dump(struct simulation *sim, struct error *err)
{
    const char *path = sim->options.cluster;
    if (read_dump_file(sim, path, err) < 0)
        return -1;
    if (!sim->workload.n_cards)
        return error_set(err, "%s: no node has a card", path);
    if (!sim->workload.n_jobs)
        return error_set(err, "%s: no pod asks for a card", path);
    if (sim->share) {
        size_t n_changed = workload_share_cards(&sim->workload, (int32_t)sim->share);
        *APPEND(sim->notes.items, sim->notes.count) =
            xprintf("containers that ask for one whole card, and here take %d%% of one: %zu",
                    (int)sim->share, n_changed);
    }
    return 0;
}

static int load_workload(struct simulation *sim, struct error *err)
{
    if (sim->options.cluster)
        return load_dump(sim, err);
    return load_tables(sim, err);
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

/* All policies get the same pods in the same order. */
static int run_seed(struct simulation *sim, size_t run, struct error *err)
{
    struct simulation_report *report = &sim->report;
    uint64_t seed = report->first_seed + run;
    AUTO(arrivals) arrivals = {0};
    AUTO(timeline) timeline = {0};
    if (sim->is_timed) {
        if (timeline_make(&timeline, &sim->workload, &report->timing, seed, err) < 0)
            return -1;
        report->from = timeline.from;
        report->to = timeline.to;
    } else if (arrivals_make(&arrivals, &sim->workload, seed, report->inflate, err) < 0) {
        return -1;
    }
    for (size_t i = 0; i < report->n_results; i++, sim->runs_done++) {
        struct policy_result *result = &report->results[i];
        const char *name = sim->policies.items[i];
        struct simulated_policy policy = {
            .settings = &sim->settings,
            .uses_fgd = streq(name, "fgd"),
            .holds_room = !streq(name, "fgd") && !streq(name, "hami"),
            .uses_default_scheduler = streq(sim->options.default_scheduler, "true"),
        };
        struct replay replay = {.workload = &sim->workload,
                                .arrivals = &arrivals,
                                .policy = policy,
                                .teams = &result->teams,
                                .progress = show_progress,
                                .arg = sim};
        if (sim->options.placements && !sim->runs_done)
            replay.placements = &sim->placements;
        if (result->moves_pods)
            replay.moves = sim->moving;
        if (sim->options.moves && !sim->runs_done)
            replay.moves.rows = &sim->moves;
        if (set_policy(&sim->settings, name, err) < 0)
            return -1;
        if (sim->is_timed)
            timed_run(&replay, &timeline, &result->timed_runs[run]);
        else
            replay_run(&replay, &result->runs[run]);
    }
    return 0;
}

static int run_all(struct simulation *sim, struct error *err)
{
    struct simulation_report *report = &sim->report;
    report->workload = &sim->workload;
    report->notes = &sim->notes;
    for (size_t i = 0; i < sim->policies.count; i++) {
        struct policy_result *result = &report->results[report->n_results++];
        result->policy = sim->names.items[i];
        result->teams.weight = 1 / (double)report->n_runs;
        result->moves_pods = sim->moving.movable_percent && i % 2 == 0;
        if (sim->is_timed)
            result->timed_runs = xcalloc(report->n_runs, sizeof *result->timed_runs);
        else
            result->runs = xcalloc(report->n_runs, sizeof *result->runs);
    }
    buf_printf(&sim->placements, "pod,node,cards%s\n", sim->is_timed ? ",start" : "");
    buf_printf(&sim->moves, "time,pod,from_node,from_cards,to_node,to_cards,for_pod\n");
    sim->next_progress = now_ms() + 1000;
    for (size_t run = 0; run < report->n_runs; run++)
        if (run_seed(sim, run, err) < 0)
            return -1;
    if (sim->progress_shown)
        fputs("\033[K", stderr);
    if (sim->options.placements && sim->runs_done > 1)
        strings_add(&sim->notes, "the placements file is that of the first policy's first run");
    return 0;
}

static bool write_all(FILE *file, const struct buf *bytes)
{
    return fwrite(buf_text(bytes), 1, bytes->length, file) == bytes->length;
}

/* Writes in place, and not with file_replace(), since the path may be a pipe or a device. */
static int write_file(const char *path, const struct buf *bytes, struct error *err)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return error_set(err, "%s: %s", path, strerror(errno));
    bool written = write_all(file, bytes);
    if (fclose(file) != 0 || !written)
        return error_set(err, "%s: %s", path, strerror(errno));
    return 0;
}

static int write_results(const struct simulation *sim, struct error *err)
{
    const struct simulate_options *options = &sim->options;
    if (options->plot) {
        AUTO(buf) picture = {0};
        if (sim->is_timed)
            timed_report_svg(&sim->report, &picture);
        else
            report_svg(&sim->report, &picture);
        if (write_file(options->plot, &picture, err) < 0)
            return -1;
    }
    if (options->placements && write_file(options->placements, &sim->placements, err) < 0)
        return -1;
    if (options->moves && write_file(options->moves, &sim->moves, err) < 0)
        return -1;
    AUTO(buf) text = {0};
    bool as_json = streq(options->output, "json");
    if (sim->is_timed && as_json)
        timed_report_json(&sim->report, &text);
    else if (sim->is_timed)
        timed_report_text(&sim->report, &text);
    else if (as_json)
        report_json(&sim->report, &text);
    else
        report_text(&sim->report, &text);
    if (!write_all(stdout, &text) || fflush(stdout) != 0)
        return error_set(err, "standard output: %s", strerror(errno));
    return 0;
}

int command_simulate(int argc, char **argv, struct error *err)
{
    AUTO(simulation) sim = {.options.output = "text"};
    struct simulate_options *options = &sim.options;
    const struct flag flags[] = {
        {"nodes", "FILE", "CSV: sn, cpu_milli, memory_mib, gpu, model", &options->nodes, NULL},
        {"pods", "FILE", "CSV: name, cpu_milli, memory_mib, num_gpu, gpu_milli, gpu_spec",
         &options->pods, NULL},
        {"quotas", "FILE", "ElasticQuota manifests, for the pods' column team; may be repeated",
         NULL, &options->quotas},
        {"cluster", "FILE", "kubectl get nodes,pods -A, as JSON or YAML; - for a pipe",
         &options->cluster, NULL},
        {"share", "PERCENT", "with --cluster: what if one-card pods took this much of it",
         &options->share, NULL},
        {"policy", "NAMES", "least-waste (default), hami, binpack, spread, fgd, NODE/CARD", NULL,
         &options->policy_flags},
        {"inflate", "FACTOR", "shuffle; drop or copy pods to this multiple of the cluster",
         &options->inflate, NULL},
        {"timed", NULL, "pods arrive at creation_time, wait, run and leave", &options->timed, NULL},
        {"load", "PERCENT", "timed, with random arrivals that ask for this much GPU",
         &options->load, NULL},
        {"hours", "N", "with --load: measure for this long; 24 unless given", &options->hours,
         NULL},
        {"max-duration", "SECONDS", "no pod runs longer; with --load, 8 hours unless given",
         &options->max_duration, NULL},
        {"default-scheduler", NULL, "kube-scheduler's scores place the pods without cards",
         &options->default_scheduler, NULL},
        {"defrag", NULL, "also run each policy with moves for pods that wait", &options->defrag,
         NULL},
        {"movable", "PERCENT", "with --defrag: the pods that opt in; all unless given",
         &options->movable, NULL},
        {"moves-per-hour", "N", "with --defrag, over time: the most; 20 unless given",
         &options->moves_per_hour, NULL},
        {"moves", "FILE", "with --defrag: write each move of the first run, as CSV",
         &options->moves, NULL},
        {"seeds", "N", "run N shuffles, and report the mean", &options->seeds, NULL},
        {"seed", "N", "shuffle, starting from this seed", &options->seed, NULL},
        {"output", "FORMAT", "text or json; also -o", &options->output, NULL},
        {"o", "FORMAT", NULL, &options->output, NULL},
        {"plot", "FILE", "draw allocation against demand or time, as SVG", &options->plot, NULL},
        {"placements", "FILE", "write pod,node,cards for the first run, as CSV",
         &options->placements, NULL},
        FLAG_CONFIG(&options->configs),
        {0},
    };
    const struct usage usage = {
        "simulate",
        "Offers pods to an empty cluster, one by one, with the scheduler's own code, and reports\n"
        "how much GPU they get. It needs no cluster and changes none.",
        "  kubectl get nodes,pods -A -o json | kerf simulate --cluster -\n"
        "  kerf simulate --nodes nodes.csv --pods pods.csv --placements where.csv\n"
        "  kerf simulate --nodes nodes.csv --pods pods.csv --policy least-waste,hami \\\n"
        "      --inflate 1.3 --seeds 10 --plot allocation.svg\n"
        "  kerf simulate --nodes nodes.csv --pods pods.csv --policy least-waste,fgd --load 80\n"
        "  kerf simulate --nodes nodes.csv --pods pods.csv --quotas quotas.yaml --timed\n",
        flags};
    int result = flags_parse(&usage, argc, argv, err);
    if (result)
        return result;
    if (check_options(&sim, err) < 0 || load_workload(&sim, err) < 0 || run_all(&sim, err) < 0)
        return -1;
    return write_results(&sim, err);
}
