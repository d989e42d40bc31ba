/*
 * The process's one event loop, which is libevent's, and its timers.
 *
 * Timers, and the HTTP and gRPC clients and servers in this folder, all call back from the loop's
 * thread, so the code that uses them needs no locks. A call that can hang, such as one into a GPU
 * driver, would stall them all, and must go through loop_offload().
 */
#pragma once

#include <event2/event.h>

#include "base/util.h"

typedef void loop_fn(void *arg);

struct event_base *loop_base(void);

/* For a forked child: the parent's timers and sockets never fire, and a new loop takes over. */
void loop_forget(void);

/* Runs until loop_stop(). The first SIGTERM or SIGINT calls `on_signal`, and a second one stops. */
void loop_run(loop_fn *on_signal, void *arg);
void loop_stop(void);

/* Milliseconds since 1970. Unlike now_ms() it can step, and it counts a machine's suspension. */
int64_t wall_ms(void);

/* A timer fires once after timer_set(). Setting it again before then replaces the delay. */
struct timer;
struct timer *timer_new(loop_fn *fire, void *arg);
void timer_set(struct timer *timer, int64_t delay_ms);

/* Like timer_set, but leaves a timer alone that is already due sooner. */
void timer_set_by(struct timer *timer, int64_t delay_ms);
void timer_cancel(struct timer *timer);
void timer_free(struct timer *timer);

/*
 * Runs `work` on a thread of its own, then `done` on the loop. If that takes longer than
 * `deadline_ms`, `late` (which may be NULL) is called on the loop in between. `done` may never
 * come, and until it does `work` may use `arg`.
 */
void loop_offload(loop_fn *work, loop_fn *done, loop_fn *late, int64_t deadline_ms, void *arg);
