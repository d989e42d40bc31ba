#include "features/query/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net/http_client.h"
#include "net/loop.h"

enum { POLL_MS = 5, NICENESS = 10, MOST_FILES = 1 << 16 };

struct worker {
    pid_t pid;
    int64_t deadline;
    bool is_killed;
    struct timer *timer;
    worker_done_fn *done;
    void *arg;
};

static void close_inherited_files(void)
{
    if (close_range(STDERR_FILENO + 1, ~0U, 0) == 0)
        return;
    for (int fd = STDERR_FILENO + 1; fd < MOST_FILES; fd++) /* Linux before 5.9 */
        close(fd);
}

/* None of this is needed for a right answer, so failures are ignored. */
static void give_way_to_parent(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setpriority(PRIO_PROCESS, 0, NICENESS);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    UNUSED ssize_t written = write(fd, "1000", 4);
    close(fd);
}

static _Noreturn void become_worker(worker_fn *run, void *arg)
{
    signal(SIGTERM, SIG_DFL);
    signal(SIGINT, SIG_DFL);
    close_inherited_files();
    give_way_to_parent();
    loop_forget();
    http_forget();
    _exit(run(arg) ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void poll_worker(void *arg)
{
    struct worker *worker = arg;
    int status = 0;
    pid_t ended = waitpid(worker->pid, &status, WNOHANG);
    if (!ended) {
        if (now_ms() >= worker->deadline && !worker->is_killed)
            worker->is_killed = kill(worker->pid, SIGKILL) == 0;
        timer_set(worker->timer, POLL_MS);
        return;
    }
    enum worker_result result = WORKER_FAILED;
    if (ended > 0 && WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SUCCESS)
        result = WORKER_SUCCEEDED;
    else if (worker->is_killed)
        result = WORKER_TIMED_OUT;
    timer_free(worker->timer);
    worker->done(worker->arg, result);
    free(worker);
}

int worker_start(worker_fn *run, worker_done_fn *done, void *arg, int64_t limit_ms,
                 struct error *err)
{
    pid_t pid = fork();
    if (pid < 0)
        return error_set(err, "fork: %s", strerror(errno));
    if (!pid)
        become_worker(run, arg);
    struct worker *worker = NEW(worker);
    *worker =
        (struct worker){pid, now_ms() + limit_ms, false, timer_new(poll_worker, worker), done, arg};
    timer_set(worker->timer, POLL_MS);
    return 0;
}
