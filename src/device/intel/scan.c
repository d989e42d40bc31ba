#include "device/intel/scan.h"

#include <ctype.h>

#include "base/log.h"
#include "net/loop.h"

enum { SLOW_MS = 250, HUNG_MS = 4000, MOST_TYPE = 63 };

struct device {
    struct scan *scan;
    char *name;
    struct wares wares;
    char *trouble;      /* why its last wares are unhealthy, or NULL */
    int64_t busy_since; /* 0 unless a thread has it, with `found`, `result` and `err` */
    bool listed, passed;

    struct wares found;
    int result;
    struct error err;
};

struct scan {
    const struct intel_setup *setup;
    void (*scanned)(void *arg, struct wares *wares);
    void *arg;
    struct timer *timer;
    struct strings names; /* of this round */
    struct device **devices;
    size_t n_devices, next;
};

/* Kubelet would refuse it for ever, and it is part of a socket's path. */
static bool is_type(const char *type)
{
    size_t length = strlen(type);
    return text_is_name(type) && length <= MOST_TYPE && isalnum((unsigned char)type[0]) &&
           isalnum((unsigned char)type[length - 1]);
}

int scan_device(const struct intel_setup *setup, const char *device, struct wares *out,
                struct error *err)
{
    AUTO(wares) found = {0};
    if (setup->kind->probe(setup, device, &found, err) < 0)
        return -1;
    for (size_t i = 0; i < found.count; i++) {
        struct ware *ware = &found.items[i];
        if (!is_type(ware->type))
            return error_set(err, "\"%.100s\" cannot be the name of a resource", ware->type);
        for (size_t n = 0; n < ware->nodes.count; n++)
            ware->numa |= sysfs_numa_of_file(setup->root, ware->nodes.items[n]);
    }
    wares_merge(out, &found);
    return 0;
}

static void set_trouble(struct device *device, const char *why)
{
    if (why && !streq(why, device->trouble))
        log_warn("%s is not offered: %s", device->name, why);
    else if (!why && device->trouble)
        log_info("%s is offered again", device->name);
    set_string(&device->trouble, why);
    for (size_t i = 0; why && i < device->wares.count; i++)
        device->wares.items[i].unhealthy = true;
}

static void finish_round(struct scan *scan)
{
    AUTO(wares) all = {0};
    size_t kept = 0;
    for (size_t i = 0; i < scan->n_devices; i++) {
        struct device *device = scan->devices[i];
        if (!device->listed && !device->busy_since) {
            wares_done(&device->wares);
            free(device->trouble);
            free(device->name);
            free(device);
            continue;
        }
        scan->devices[kept++] = device;
        if (device->busy_since && now_ms() - device->busy_since > HUNG_MS)
            set_trouble(device, "its files do not answer");
        if (device->listed)
            wares_merge(&all, &device->wares);
    }
    scan->n_devices = kept;
    timer_set(scan->timer, SCAN_PERIOD_MS);
    scan->scanned(scan->arg, &all);
}

static void probe(void *arg)
{
    struct device *device = arg;
    device->result = scan_device(device->scan->setup, device->name, &device->found, &device->err);
}

static void probe_next(struct scan *scan);

static void pass(void *arg)
{
    struct device *device = arg;
    device->passed = true;
    probe_next(device->scan);
}

static void probed(void *arg)
{
    struct device *device = arg;
    device->busy_since = 0;
    if (device->result == 0) {
        wares_done(&device->wares);
        device->wares = device->found;
        device->found = (struct wares){0};
    }
    set_trouble(device, device->result < 0 ? device->err.text : NULL);
    if (!device->passed)
        probe_next(device->scan);
}

static void probe_next(struct scan *scan)
{
    while (scan->next < scan->n_devices) {
        struct device *device = scan->devices[scan->next++];
        if (!device->listed || device->busy_since)
            continue;
        device->busy_since = now_ms();
        device->passed = false;
        loop_offload(probe, probed, pass, SLOW_MS, device);
        return;
    }
    finish_round(scan);
}

static void list(void *arg)
{
    struct scan *scan = arg;
    scan->setup->kind->list(scan->setup, &scan->names);
}

static void list_is_late(UNUSED void *arg)
{
    log_warn("the list of devices is slow to come; the last one stays on offer");
}

static void listed(void *arg)
{
    struct scan *scan = arg;
    AUTO(strings) known = {0};
    for (size_t i = 0; i < scan->n_devices; i++) {
        scan->devices[i]->listed = strings_has(&scan->names, scan->devices[i]->name);
        strings_add(&known, scan->devices[i]->name);
    }
    for (size_t i = 0; i < scan->names.count; i++) {
        if (strings_has(&known, scan->names.items[i]))
            continue;
        struct device *device = *APPEND(scan->devices, scan->n_devices) = NEW(device);
        *device =
            (struct device){.scan = scan, .name = xstrdup(scan->names.items[i]), .listed = true};
    }
    strings_done(&scan->names);
    scan->next = 0;
    probe_next(scan);
}

static void start_round(void *scan)
{
    loop_offload(list, listed, list_is_late, HUNG_MS, scan);
}

void scan_start(const struct intel_setup *setup, void (*scanned)(void *arg, struct wares *wares),
                void *arg)
{
    struct scan *scan = NEW(scan);
    *scan = (struct scan){setup, scanned, arg, .timer = timer_new(start_round, scan)};
    start_round(scan);
}
