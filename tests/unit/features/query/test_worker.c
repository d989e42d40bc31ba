#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "features/query/worker.h"
#include "net/loop.h"
#include "support.h"

static struct worker_trial {
    int fd, value, n_ticks;
    struct timer *tick;
    bool is_done;
    enum worker_result result;
} trial;

static void on_tick(UNUSED void *arg)
{
    trial.n_ticks++;
    timer_set(trial.tick, 1);
}

static void on_done(UNUSED void *arg, enum worker_result result)
{
    trial.is_done = true;
    trial.result = result;
}

static enum worker_result run_worker(worker_fn *run, int64_t limit_ms)
{
    trial = (struct worker_trial){open("/dev/null", O_RDONLY), .tick = timer_new(on_tick, NULL)};
    timer_set(trial.tick, 0);
    struct error err;
    assert_int_equal(worker_start(run, on_done, NULL, limit_ms, &err), 0);
    while (!trial.is_done)
        event_base_loop(loop_base(), EVLOOP_ONCE);
    timer_free(trial.tick);
    close(trial.fd);
    return trial.result;
}

static void stop_loop(UNUSED void *arg)
{
    loop_stop();
}

static bool change_all_and_run_a_loop(UNUSED void *arg)
{
    bool has_file = fcntl(trial.fd, F_GETFD) >= 0;
    trial.value = 1;
    timer_set(timer_new(stop_loop, NULL), 20);
    event_base_dispatch(loop_base());
    return !has_file && !trial.n_ticks;
}

static bool spin(UNUSED void *arg)
{
    while (now_ms())
        ;
    return true;
}

static bool die(UNUSED void *arg)
{
    return raise(SIGTERM) == 0;
}

static bool give_up(UNUSED void *arg)
{
    return false;
}

TEST(a_worker_shares_no_memory_file_or_timer)
{
    assert_int_equal(run_worker(change_all_and_run_a_loop, 60000), WORKER_SUCCEEDED);
    assert_int_equal(trial.value, 0);
}

TEST(a_worker_that_never_ends_is_killed_and_the_loop_runs_meanwhile)
{
    assert_int_equal(run_worker(spin, 100), WORKER_TIMED_OUT);
    assert_true(trial.n_ticks > 0);
}

TEST(a_worker_that_dies_or_gives_up_has_failed)
{
    assert_int_equal(run_worker(die, 60000), WORKER_FAILED);
    assert_int_equal(run_worker(give_up, 60000), WORKER_FAILED);
}

RUN_TESTS(T(a_worker_shares_no_memory_file_or_timer),
          T(a_worker_that_never_ends_is_killed_and_the_loop_runs_meanwhile),
          T(a_worker_that_dies_or_gives_up_has_failed))
