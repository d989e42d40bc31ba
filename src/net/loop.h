/* The process's one event loop, its timers, and a way off it for calls that can hang. */
#pragma once

#include <event2/event.h>

#include "base/util.h"

typedef void loop_fn(void *arg);

struct event_base *loop_base(void);

/* Runs until loop_stop(). The first SIGTERM or SIGINT calls `on_signal`, and a second one stops. */
void loop_run(loop_fn *on_signal, void *arg);
void loop_stop(void);

/* Fires once for each timer_set(). */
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
