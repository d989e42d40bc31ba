#include "net/loop.h"

#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"

static struct event_base *base;

void loop_forget(void)
{
    base = NULL;
}

struct event_base *loop_base(void)
{
    if (!base) {
        signal(SIGPIPE, SIG_IGN);
        base = event_base_new();
    }
    return base;
}

struct signal_handler {
    loop_fn *on_signal;
    void *arg;
};

static void on_stop_signal(evutil_socket_t number, UNUSED short what, void *arg)
{
    struct signal_handler *handler = arg;
    loop_fn *first = handler->on_signal;
    handler->on_signal = NULL;
    log_info("stopping on SIG%s", sigabbrev_np(number));
    if (first)
        first(handler->arg);
    else
        loop_stop();
}

void loop_run(loop_fn *on_signal, void *arg)
{
    struct signal_handler handler = {on_signal, arg};
    struct event *term = evsignal_new(loop_base(), SIGTERM, on_stop_signal, &handler);
    struct event *interrupt = evsignal_new(loop_base(), SIGINT, on_stop_signal, &handler);
    event_add(term, NULL);
    event_add(interrupt, NULL);
    event_base_dispatch(loop_base());
    event_free(term);
    event_free(interrupt);
}

void loop_stop(void)
{
    event_base_loopbreak(loop_base());
}

int64_t wall_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

struct timer {
    struct event *event;
    loop_fn *fire;
    void *arg;
    int64_t due;
};

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *arg)
{
    struct timer *timer = arg;
    timer->fire(timer->arg);
}

struct timer *timer_new(loop_fn *fire, void *arg)
{
    struct timer *timer = NEW(timer);
    *timer = (struct timer){evtimer_new(loop_base(), on_timer, timer), fire, arg, 0};
    return timer;
}

void timer_set(struct timer *timer, int64_t delay_ms)
{
    delay_ms = max64(delay_ms, 0);
    timer->due = now_ms() + delay_ms;
    evtimer_add(timer->event, (&(struct timeval){delay_ms / 1000, delay_ms % 1000 * 1000}));
}

void timer_set_by(struct timer *timer, int64_t delay_ms)
{
    if (!evtimer_pending(timer->event, NULL) || now_ms() + delay_ms < timer->due)
        timer_set(timer, delay_ms);
}

void timer_cancel(struct timer *timer)
{
    evtimer_del(timer->event);
}

void timer_free(struct timer *timer)
{
    if (timer)
        event_free(timer->event);
    free(timer);
}

struct offloaded_call {
    loop_fn *work, *done;
    void *arg;
    struct timer *deadline;
    struct event *finished;
    pthread_t thread;
    int fd;
};

static void *run_call(void *arg)
{
    struct offloaded_call *call = arg;
    call->work(call->arg);
    eventfd_write(call->fd, 1);
    return NULL;
}

static void finish_call(UNUSED evutil_socket_t fd, UNUSED short what, void *arg)
{
    struct offloaded_call *call = arg;
    pthread_join(call->thread, NULL);
    timer_free(call->deadline);
    event_free(call->finished);
    close(call->fd);
    call->done(call->arg);
    free(call);
}

void loop_offload(loop_fn *work, loop_fn *done, loop_fn *late, int64_t deadline_ms, void *arg)
{
    struct offloaded_call *call = NEW(offloaded_call);
    *call = (struct offloaded_call){
        .work = work, .done = done, .arg = arg, .fd = eventfd(0, EFD_CLOEXEC)};
    if (call->fd < 0 || pthread_create(&call->thread, NULL, run_call, call) != 0) {
        log_error("cannot start a thread: out of processes or descriptors");
        abort();
    }
    call->finished = event_new(loop_base(), call->fd, EV_READ, finish_call, call);
    event_add(call->finished, NULL);
    if (late) {
        call->deadline = timer_new(late, arg);
        timer_set(call->deadline, deadline_ms);
    }
}
