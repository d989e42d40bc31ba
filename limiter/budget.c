#include "budget.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

#include "os.h"

#define FIRST_CONTEXT_TIMEOUT (5 * SECOND)

enum { CHARGE_ATTEMPTS = 8, REFUND_PASSES = 8 };

#define for_each_account(account, budget) \
    for (const struct account *(account) = (budget); (account); (account) = (account)->next)

static _Atomic uint64_t *own_bytes(const struct account *account)
{
    return &account->usage->bytes[account->map->slot];
}

static uint64_t used_in(const struct account *account)
{
    return usage_map_total(account->map, account->usage->bytes);
}

void budget_note_launch(const struct account *budget)
{
    for_each_account (account, budget) {
        if (account->position < USAGE_CARDS)
            account->map->file->card_launches[account->position]++;
        account->map->file->launches++;
    }
}

uint64_t budget_used(const struct account *budget)
{
    uint64_t used = 0;
    for_each_account (account, budget)
        used = saturating_add(used, used_in(account));
    return used;
}

uint64_t budget_own(const struct account *budget)
{
    uint64_t own = 0;
    for_each_account (account, budget)
        own += *own_bytes(account);
    return own;
}

uint64_t budget_queued(const struct account *budget)
{
    return usage_map_total(budget->map, budget->usage->queued);
}

uint64_t budget_clear_at(const struct account *budget)
{
    uint64_t latest = 0;
    for_each_account (account, budget)
        latest = max64(latest, account->usage->clear_at);
    return latest;
}

static void note_peak(struct account *budget, uint64_t bytes)
{
    for (uint64_t peak; (peak = budget->peak) < bytes;)
        atomic_compare_exchange_weak(&budget->peak, &peak, bytes);
}

uint64_t budget_take_peak(struct account *budget)
{
    uint64_t peak = atomic_exchange(&budget->peak, 0), bytes = budget_own(budget);
    note_peak(budget, bytes);
    return max64(peak, bytes);
}

/*
 * Adds to each account what it has room for, and the rest to the last. Returns false if that took
 * one of them over its limit.
 */
static bool spread(struct account *budget, uint64_t bytes)
{
    bool fits = true;
    for_each_account (account, budget) {
        uint64_t part = bytes;
        if (account->next)
            part = min64(bytes, saturating_sub(account->limit, used_in(account)));
        if (!part)
            continue;
        *own_bytes(account) += part;
        fits &= used_in(account) <= account->limit;
        bytes -= part;
    }
    note_peak(budget, budget_own(budget));
    return fits;
}

/* Takes up to `most` off this process's charge in one account, and returns how much that was. */
static uint64_t take_back(const struct account *account, uint64_t most)
{
    uint64_t own = *own_bytes(account);
    while (!atomic_compare_exchange_weak(own_bytes(account), &own, saturating_sub(own, most)))
        continue;
    return min64(own, most);
}

/* Accounts that are over their limits go first. Other threads may move charges meanwhile. */
static void refund(const struct account *budget, uint64_t bytes)
{
    for_each_account (account, budget)
        bytes -= take_back(account, min64(bytes, saturating_sub(used_in(account), account->limit)));
    for (unsigned pass = 0; bytes && pass < REFUND_PASSES; pass++)
        for_each_account (account, budget)
            bytes -= take_back(account, bytes);
}

static void back_off(unsigned attempt)
{
    os_sleep(os_clock(CLOCK_MONOTONIC) % (50 * MICROSECOND * attempt));
}

/* Not inlined, so that a budget of one account does not pay for its registers. */
__attribute__((noinline)) static bool charge_several(struct account *budget, uint64_t bytes)
{
    uint64_t limit = 0;
    for_each_account (account, budget)
        limit = saturating_add(limit, account->limit);
    for (unsigned attempt = 1; attempt <= CHARGE_ATTEMPTS; attempt++) {
        if (bytes > saturating_sub(limit, budget_used(budget)))
            return false;
        if (spread(budget, bytes) && budget_used(budget) <= limit)
            return true;
        refund(budget, bytes);
        back_off(attempt);
    }
    return false;
}

bool budget_charge(struct account *budget, uint64_t bytes)
{
    if (bytes > INT64_MAX)
        return false;
    if (budget->next)
        return charge_several(budget, bytes);
    for (unsigned attempt = 1; attempt <= CHARGE_ATTEMPTS; attempt++) {
        /* Checking first keeps a hopeless request from making others fail for an instant. */
        if (bytes > saturating_sub(budget->limit, used_in(budget)))
            return false;
        note_peak(budget, atomic_fetch_add(own_bytes(budget), bytes) + bytes);
        if (used_in(budget) <= budget->limit)
            return true;
        *own_bytes(budget) -= bytes;
        back_off(attempt);
    }
    return false;
}

void budget_amend(struct account *budget, uint64_t from, uint64_t to)
{
    if (from == to)
        return;
    if (!budget->next)
        note_peak(budget, atomic_fetch_add(own_bytes(budget), to - from) + to - from);
    else if (to > from)
        spread(budget, to - from);
    else
        refund(budget, from - to);
}

void budget_recount(const struct account *budget)
{
    for_each_account (account, budget)
        usage_map_recount(account->map, account->usage);
}

void budget_sweep(const struct account *budget)
{
    for_each_account (account, budget)
        usage_map_sweep(account->map);
}

int budget_lock_first_context(const struct account *budget)
{
    if (!budget->map->path)
        return -1;
    int fd = open(budget->map->path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    uint64_t deadline = os_clock(CLOCK_MONOTONIC) + FIRST_CONTEXT_TIMEOUT;
    while (fd >= 0 && !budget->usage->context_bytes &&
           !usage_map_lock(fd, USAGE_SLOTS + budget->position, F_WRLCK) &&
           os_clock(CLOCK_MONOTONIC) < deadline)
        os_sleep(5 * MILLISECOND);
    return fd;
}

/* Closing alone would leave the lock with a child that another thread forked meanwhile. */
void budget_unlock_first_context(const struct account *budget, int fd)
{
    if (fd < 0)
        return;
    usage_map_lock(fd, USAGE_SLOTS + budget->position, F_UNLCK);
    close(fd);
}
