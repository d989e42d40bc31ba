/*
 * Simulated time and chance. It implements the timers of net/loop.h, for control and for the models
 * alike, and stands in for the C library's clocks and random numbers.
 *
 * C leaves the order of a call's arguments open. So draw at most one number in an expression, or a
 * seed would mean different things to different compilers.
 */
#pragma once

#include "net/loop.h"

#define NO_TIME INT64_MAX

/* Forgets all timers, and seeds the random numbers. The time stays. */
void clock_reset(uint64_t seed);
void clock_set(int64_t ms);

/* When the first timer is due, or NO_TIME. */
int64_t clock_next(void);

/* Moves on to the first timer, and fires it. Timers that are due together keep their order. */
void clock_fire(void);

/* Fires all timers of the next `ms`. */
void clock_pass(int64_t ms);

void after(int64_t ms, loop_fn *fire, void *arg);
void every(int64_t ms, void (*fire)(void));

uint64_t draw(void);
int64_t between(int64_t least, int64_t most);
bool chance(int percent);
#define ONE_OF(array) ((array)[between(0, LENGTH(array) - 1)])
