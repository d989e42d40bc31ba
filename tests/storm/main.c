/* The storm: control's own code under faults, on a simulated clock. See docs/storm.md. */
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "apiserver/api.h"
#include "base/flags.h"
#include "episode.h"
#include "faults.h"

enum { FAULTS_PER_EPISODE = 100 };

/* An episode's processes take turns, and waking one on another processor costs a third more. */
static void stay_on_processor(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
}

static void run_episode(void)
{
    struct totals *totals = episode.totals;
    totals->has_ended = false;
    fflush(stdout);
    pid_t pid = fork();
    if (!pid) {
        stay_on_processor();
        episode_run();
    }
    if (pid > 0 && waitpid(pid, NULL, 0) > 0 && totals->has_ended)
        return;
    printf("SEED=%" PRId64 " EPISODE=%" PRId64 ": the storm itself has crashed\n", episode.seed,
           episode.number);
    exit(2);
}

static void print_totals(const struct totals *totals)
{
    for (size_t i = 0; fault_name(i); i++)
        printf("%8" PRId64 "  fault: %s\n", totals->by_type[i], fault_name(i));
    for (size_t i = 0; i < N_DEEDS; i++)
        printf("%8" PRId64 "  %s\n", totals->deeds[i], deed_names[i]);
    printf("%.1f simulated hours; the slowest calm took %" PRId64 " s; digest %016" PRIx64 "\n",
           (double)totals->simulated_ms / 3.6e6, totals->longest_settling_ms / 1000,
           totals->digest);
    printf("%" PRId64 " faults, %" PRId64 " violations\n", totals->faults, totals->violations);
}

static int read_number(const char *flag, const char *text, int64_t *ret, struct error *err)
{
    if (!text_to_int(text, 0, INT64_MAX, ret))
        return error_set(err, "--%s: expected a whole number, not \"%s\"", flag, text);
    return 0;
}

static int run(int argc, char **argv, struct error *err)
{
    const char *faults = "1000", *seed = "1", *only = NULL, *stops = NULL, *serves = NULL;
    const struct flag flags[] = {
        {"faults", "NUMBER", "how many to inject", &faults, NULL},
        {"seed", "NUMBER", "decides all that happens", &seed, NULL},
        {"episode", "NUMBER", "replay only this one, and print all that happens", &only, NULL},
        {"stop", NULL, "end at the first violation", &stops, NULL},
        {"serve", NULL, "only serve the API on the standard input", &serves, NULL},
        {0},
    };
    const struct usage usage = {"storm", "Runs control under faults, on a simulated clock.",
                                "  storm --faults 10000 --seed 7\n", flags};
    int64_t wanted;
    int result = flags_parse(&usage, argc, argv, err);
    if (result)
        return result < 0 ? -1 : 0;
    if (read_number("faults", faults, &wanted, err) < 0 ||
        read_number("seed", seed, &episode.seed, err) < 0 ||
        read_number("episode", text_or(only, "1"), &episode.number, err) < 0)
        return -1;
    if (serves) {
        console_serve();
        return 0;
    }
    struct totals *totals = episode.totals =
        mmap(NULL, sizeof *totals, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    episode.is_traced = only;
    for (; totals->faults < wanted; episode.number++) {
        int64_t before = totals->faults;
        episode.n_faults = episode.faults_left = min64(FAULTS_PER_EPISODE, wanted - before);
        run_episode();
        if (only || totals->faults == before || (stops && totals->violations))
            break;
    }
    print_totals(totals);
    return totals->violations > 0;
}

int main(int argc, char **argv)
{
    struct error err;
    int status = run(argc, argv, &err);
    if (status < 0)
        fprintf(stderr, "storm: %s\n", err.text);
    fflush(stdout);
    _exit(status < 0 ? 2 : status); /* the store keeps all that it ever held, which is no leak */
}
