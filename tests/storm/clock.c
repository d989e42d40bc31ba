#include "clock.h"

#include <assert.h>
#include <time.h>

#include "base/hash.h"

#define WALL_OFFSET_MS INT64_C(1799999000000)

struct timer {
    loop_fn *fire;
    void *arg;
    int64_t due;
    uint64_t order;
    size_t place; /* in the heap, from 1; 0 while it is not set */
    bool fires_once;
};

static int64_t virtual_ms = 1000000;
static struct timer **heap;
static size_t n_set, capacity;
static uint64_t n_settings, random_state;

static bool is_before(const struct timer *a, const struct timer *b)
{
    return a->due < b->due || (a->due == b->due && a->order < b->order);
}

static void put(struct timer *timer, size_t place)
{
    heap[place] = timer;
    timer->place = place;
}

static void settle(struct timer *timer, size_t place)
{
    for (; place > 1 && is_before(timer, heap[place / 2]); place /= 2)
        put(heap[place / 2], place);
    for (size_t child; (child = 2 * place) <= n_set; place = child) {
        child += child < n_set && is_before(heap[child + 1], heap[child]);
        if (!is_before(heap[child], timer))
            break;
        put(heap[child], place);
    }
    put(timer, place);
}

struct timer *timer_new(loop_fn *fire, void *arg)
{
    struct timer *timer = NEW(timer);
    *timer = (struct timer){.fire = fire, .arg = arg};
    return timer;
}

void timer_cancel(struct timer *timer)
{
    if (!timer->place)
        return;
    struct timer *last = heap[n_set--];
    if (last != timer)
        settle(last, timer->place);
    timer->place = 0;
}

void timer_set(struct timer *timer, int64_t delay_ms)
{
    timer_cancel(timer);
    timer->due = virtual_ms + max64(delay_ms, 0);
    timer->order = n_settings++;
    if (++n_set >= capacity) {
        capacity = 2 * n_set;
        heap = xrealloc(heap, capacity, sizeof(struct timer *));
    }
    settle(timer, n_set);
}

void timer_set_by(struct timer *timer, int64_t delay_ms)
{
    if (!timer->place || virtual_ms + delay_ms < timer->due)
        timer_set(timer, delay_ms);
}

void timer_free(struct timer *timer)
{
    if (timer)
        timer_cancel(timer);
    free(timer);
}

void after(int64_t ms, loop_fn *fire, void *arg)
{
    struct timer *timer = timer_new(fire, arg);
    timer->fires_once = true;
    timer_set(timer, ms);
}

struct period {
    int64_t ms;
    void (*fire)(void);
};

static void repeat(void *arg)
{
    const struct period *period = arg;
    after(period->ms, repeat, arg);
    period->fire();
}

void every(int64_t ms, void (*fire)(void))
{
    struct period *period = NEW(period);
    *period = (struct period){ms, fire};
    after(between(1, ms), repeat, period);
}

void clock_reset(uint64_t seed)
{
    n_set = 0;
    random_state = seed;
}

void clock_set(int64_t ms)
{
    assert(ms >= virtual_ms);
    virtual_ms = ms;
}

int64_t clock_next(void)
{
    return n_set ? heap[1]->due : NO_TIME;
}

void clock_fire(void)
{
    struct timer *timer = heap[1], copy = *timer;
    virtual_ms = max64(virtual_ms, timer->due);
    timer_cancel(timer);
    if (copy.fires_once)
        free(timer);
    copy.fire(copy.arg);
}

void clock_pass(int64_t ms)
{
    int64_t end = virtual_ms + ms;
    while (clock_next() <= end)
        clock_fire();
    clock_set(end);
}

uint64_t draw(void)
{
    return hash_number(++random_state, 0);
}

int64_t between(int64_t least, int64_t most)
{
    return least + (int64_t)(draw() % (uint64_t)(most - least + 1));
}

bool chance(int percent)
{
    return between(0, 99) < percent;
}

int64_t wall_ms(void)
{
    return virtual_ms + WALL_OFFSET_MS;
}

/* The linker's --wrap sends the program's own calls here, and leaves those of libraries alone. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *ret);
time_t __wrap_time(time_t *ret);
uint32_t __wrap_arc4random_uniform(uint32_t bound);
void __wrap_arc4random_buf(void *bytes, size_t length);
int __wrap_RAND_bytes(unsigned char *bytes, int length);

int __wrap_clock_gettime(clockid_t clock, struct timespec *ret)
{
    int64_t ms = clock == CLOCK_REALTIME ? wall_ms() : virtual_ms;
    *ret = (struct timespec){ms / 1000, ms % 1000 * 1000000};
    return 0;
}

time_t __wrap_time(time_t *ret)
{
    if (ret)
        *ret = wall_ms() / 1000;
    return wall_ms() / 1000;
}

uint32_t __wrap_arc4random_uniform(uint32_t bound)
{
    return bound ? (uint32_t)between(0, bound - 1) : 0;
}

void __wrap_arc4random_buf(void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        ((unsigned char *)bytes)[i] = (unsigned char)draw();
}

int __wrap_RAND_bytes(unsigned char *bytes, int length)
{
    __wrap_arc4random_buf(bytes, (size_t)length);
    return 1;
}
