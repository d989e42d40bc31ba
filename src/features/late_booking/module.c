/*
 * Books whole cards for pods that another scheduler, or their own nodeName, has put on a node.
 * core/late_booking.h has the agreement with the agent, and docs/other-schedulers.md the manual.
 *
 *   plan.c        picks the cards, or gives the reason to refuse; no I/O
 *   controller.c  counts the cards at once, and then writes the booking to the pod
 */
#include "features/late_booking/controller.h"
#include "features/late_booking/plan.h"

const struct module late_booking_module = {
    .name = "late booking",
    .ledger = &late_booking_ledger_hooks,
    .control = &late_booking_control,
};
