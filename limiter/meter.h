/* Measures the GPU time of launches, and bills it to the container. Safe from any thread.
 *
 * A launch is billed at once for the recent average, and put between two events. When they have
 * passed, the bill is corrected. The time between events includes the turns of other processes and
 * counts overlapping streams twice, so it is scaled to agree with NVML's load for this process.
 *
 * The bill is one time for each container and card, usage_card.clear_at. A launch of 3 ms under a
 * share of 30% moves it on by 10 ms.
 */
#pragma once

#include "guest.h"
#include "os.h"

/* The furthest that clear_at can run ahead of the clock. */
#define MAX_DEBT (5 * SECOND)

struct probe;

/* Call these just before and after the launch. NULL means that it cannot be measured. */
struct probe *meter_start(struct card *card, unsigned share, CUcontext context, CUstream stream);
void meter_stop(struct probe *probe, bool launched);

/* Bills the launches that have ended, on every card. Never waits for one. */
void meter_collect(void);

/* True if as much is queued in the stream as should be before hearing what it cost. Other streams
 * do not count: a receive that spins in one may be waiting for the very launch that is held back.
 */
bool meter_backlogged(const struct card *card, CUstream stream);

/* Destroys our events in a context that is about to end; with NULL, in every context. */
void meter_forget(CUcontext context);

void meter_after_fork(void);
