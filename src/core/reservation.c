#include "core/reservation.h"

#include <assert.h>
#include <inttypes.h>
#include <utlist.h>

struct reservation *ledger_reserve(struct ledger *ledger, struct pod_info *holder,
                                   struct node *node, struct strings *cards, int64_t wall_now)
{
    assert(!holder->pod->node && node->exists);
    ledger_unreserve(ledger, holder->reservation);
    ledger_unreserve(ledger, node->reservation);
    struct reservation *reservation = NEW(reservation);
    *reservation = (struct reservation){holder, node, *cards, .since = wall_now};
    *cards = (struct strings){0};
    holder->reservation = node->reservation = reservation;
    DL_APPEND(ledger->reservations, reservation);
    return reservation;
}

void ledger_unreserve(struct ledger *ledger, struct reservation *reservation)
{
    if (!reservation)
        return;
    DL_DELETE(ledger->reservations, reservation);
    reservation->holder->reservation = reservation->node->reservation = NULL;
    ledger_note_gain(ledger, &reservation->node->generation);
    strings_done(&reservation->cards);
    free(reservation);
}

bool allocation_drains(const struct allocation *allocation, const struct strings *cards)
{
    const struct device_allocations *devices = allocation_devices(allocation);
    for (size_t i = 0; i < devices->count && !pod_stays(allocation->info->pod); i++)
        if (strings_has(cards, devices->items[i].uuid))
            return true;
    return false;
}

struct cpu_memory reservation_spare(const struct reservation *reservation)
{
    struct cpu_memory spare = node_spare(reservation->node);
    for (const struct allocation *each = reservation->node->allocations; each; each = each->next) {
        bool is_holder =
            each->info == reservation->holder ||
            (!each->info->pod->node && pods_are_grouped(each->info, reservation->holder));
        if (!each->is_removed && (is_holder || allocation_drains(each, &reservation->cards)))
            spare = cpu_memory_sum(spare, each->info->pod->cpu_memory);
    }
    spare = cpu_memory_less(spare, reservation->for_others);
    return cpu_memory_less(spare, reservation->holder->pod->cpu_memory);
}

char *reservation_encode(const struct reservation *reservation)
{
    struct buf text = {0};
    buf_printf(&text, "%s,%" PRId64, reservation->holder->pod->uid, reservation->since / 1000);
    for (size_t i = 0; i < reservation->cards.count; i++)
        buf_join(&text, ",", reservation->cards.items[i]);
    return buf_take(&text);
}

static void restore(struct ledger *ledger, struct node *node)
{
    AUTO(strings) fields = {0};
    strings_split(&fields, node->stored_reservation);
    int64_t seconds;
    if (fields.count < 3 || fields.count > 2 + MAX_DEVICES ||
        !text_to_int(fields.items[1], 0, INT64_C(1) << 40, &seconds))
        return;
    struct pod_info *holder = ledger_pod(ledger, fields.items[0]);
    if (!holder || holder->pod->node || !pod_has_shares(holder->pod))
        return;
    AUTO(strings) cards = {0};
    for (size_t i = 2; i < fields.count; i++)
        strings_add(&cards, fields.items[i]);
    ledger_reserve(ledger, holder, node, &cards, 1000 * seconds)->needs_taint =
        node->has_reservation_taint;
}

void ledger_restore_reservations(struct ledger *ledger)
{
    while (ledger->reservations)
        ledger_unreserve(ledger, ledger->reservations);
    for (struct node *node = ledger->nodes; node; node = node->hh.next)
        if (node->exists && node->stored_reservation)
            restore(ledger, node);
}
