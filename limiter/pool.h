/* Memory that the driver keeps in reserve: stream-ordered pools, and each card's store for graphs.
 *
 * A pool is charged for what it has taken from the card, not for what it has handed out, since no
 * neighbour can use the difference. The driver is asked whenever that may have changed.
 */
#pragma once

#include "guest.h"

struct pool;

/* Notes that a buffer of the pool was freed. */
void pool_give_back(struct pool *pool, uint64_t bytes);

/* Call it after the program has waited for the card, which is when pools shrink. */
void pool_synchronized(void);

/* Brings every pool's charge up to date. */
void pool_settle_all(void);

/* Makes the card's pools return all that they can. */
void pool_trim_all(struct card *card);

/* An allocation node takes nothing until its graph is uploaded. One that cannot fit even alone is
 * refused now, where the program can tell which it was. `card` may be NULL.
 */
bool pool_admit_node(struct card *card, uint64_t bytes);

/* True once any node has been asked for. */
bool pool_graphs_allocate(void);

/* Settles graph memory. Returns a card that its growth has put over the limit, or NULL. */
struct card *pool_overdrawn_by_graphs(void);

void pool_after_fork(void);
