/*
 * A worker: a forked copy of the process, which runs one function and ends.
 *
 * It sees the process's memory as it was at the fork, and whatever it changes is its own. So it can
 * try things out on the ledger for as long as it likes, or crash, and the event loop goes on. It
 * has none of the process's files, sockets or timers, and an event loop of its own.
 */
#pragma once

#include "base/error.h"

/* Runs in the worker. Returns whether it succeeded. */
typedef bool worker_fn(void *arg);

enum worker_result { WORKER_SUCCEEDED, WORKER_FAILED, WORKER_TIMED_OUT };
typedef void worker_done_fn(void *arg, enum worker_result result);

/* Calls `done` once, from the loop, unless it fails. The worker is killed after `limit_ms`. */
int worker_start(worker_fn *run, worker_done_fn *done, void *arg, int64_t limit_ms,
                 struct error *err);
