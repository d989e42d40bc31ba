#include "guest.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "blocks.h"
#include "budget.h"
#include "context.h"
#include "footprint.h"
#include "log.h"
#include "meter.h"
#include "observer.h"
#include "os.h"
#include "pool.h"
#include "throttle.h"
#include "vmm.h"

#define DEFAULT_USAGE_PATH "/tmp/cudevshr.cache"

enum state { UNSTARTED, UNLIMITING, LIMITING, BROKEN };

static struct guest {
    pthread_mutex_t lock;
    _Atomic enum state state;
    bool has_agent;
    struct grant grant; /* Lists no card when broken, so that nothing is granted. */
    struct card cards[N_CARDS];
    _Atomic(struct card *) by_device[MAX_DEVICES];
} guest;

/* A child inherits neither the parent's GPU memory nor its slot. It starts afresh if it needs to.
 */
static void after_fork(void)
{
    memset(&guest, 0, sizeof guest);
    blocks_after_fork();
    context_after_fork();
    footprint_after_fork();
    meter_after_fork();
    observer_after_fork();
    pool_after_fork();
    throttle_after_fork();
    vmm_after_fork();
}

static enum state start_from_file(const char *text)
{
    struct grant grant;
    unsigned bad_line = grant_parse(text, &grant);
    const char *problem = bad_line ? NULL : budget_open(GUEST_USAGE);
    if (bad_line)
        log_at(LOG_ERROR, "%s: line %u is malformed", GUEST_LIMITS, bad_line);
    if (problem)
        log_at(LOG_ERROR, "cannot use %s: %s", GUEST_USAGE, problem);
    if (bad_line || problem)
        return BROKEN;
    guest.grant = grant;
    guest.has_agent = true;
    return LIMITING;
}

static enum state start_from_environment(void)
{
    if (!grant_from_environment(getenv, &guest.grant))
        return UNLIMITING;
    const char *path = secure_getenv("CUDA_DEVICE_MEMORY_SHARED_CACHE");
    path = path && *path ? path : DEFAULT_USAGE_PATH;
    const char *problem = budget_open(path);
    if (problem)
        log_at(LOG_ERROR, "cannot use %s: %s; the limits apply to this process alone", path,
               problem);
    return !problem || budget_open_private() ? LIMITING : BROKEN;
}

static enum state start(void)
{
    char text[4096];
    if (os_read_text(GUEST_LIMITS, text, sizeof text))
        return start_from_file(text);
    if (errno == ENOENT)
        return start_from_environment();
    log_at(LOG_ERROR, "cannot read %s: %s", GUEST_LIMITS, strerror(errno));
    return BROKEN;
}

static enum state start_once(void)
{
    static bool watching_forks;
    static struct usage_card nowhere;
    LOCK(&guest.lock);
    if (guest.state != UNSTARTED)
        return guest.state;
    if (!watching_forks)
        watching_forks = pthread_atfork(NULL, NULL, after_fork) == 0;

    enum state state = start();
    if (state == BROKEN) {
        guest.grant.n_cards = 0;
        budget_open_private();
    }
    log_set_level(guest.grant.log_level < 0 ? 0 : guest.grant.log_level);
    for (unsigned i = 0; state == LIMITING && i < guest.grant.n_cards; i++)
        guest.cards[i] =
            (struct card){.index = i, .limit = guest.grant.cards[i].bytes, .usage = budget_card(i)};
    guest.cards[UNLISTED] = (struct card){.index = UNLISTED, .usage = &nowhere};
    guest.state = state;
    return state;
}

const struct grant *guest_grant(void)
{
    enum state state = guest.state;
    return (state == UNSTARTED ? start_once() : state) == UNLIMITING ? NULL : &guest.grant;
}

bool guest_has_agent(void)
{
    return guest.has_agent;
}

/* The item at `position` of a comma list, or NULL. */
static const char *list_item(const char *list, int position)
{
    while (list && position-- > 0)
        list = (list = strchr(list, ',')) ? list + 1 : NULL;
    return list;
}

/* HAMi's variables number the cards as NVIDIA_VISIBLE_DEVICES lists them, else as NVML does. */
static int position_in_environment(const char *uuid, CUdevice device)
{
    const char *item, *injected = getenv("NVIDIA_VISIBLE_DEVICES");
    for (int i = 0; (item = list_item(injected, i)); i++)
        if (strncmp(item, uuid, strlen(uuid)) == 0)
            return i;
    int index = observer_index(uuid);
    if (index >= 0 || device < 0)
        return index;
    item = list_item(getenv("CUDA_VISIBLE_DEVICES"), device);
    for (; item && *item >= '0' && *item <= '9' && index < USAGE_CARDS; item++)
        index = (index < 0 ? 0 : index * 10) + *item - '0';
    return index < 0 ? device : index;
}

static struct card *find_card(const char *uuid, CUdevice device)
{
    int index =
        guest.has_agent ? grant_find(&guest.grant, uuid) : position_in_environment(uuid, device);
    return &guest.cards[(unsigned)index < guest.grant.n_cards ? index : UNLISTED];
}

static struct card *learn_device(CUdevice device)
{
    CUuuid bytes;
    char uuid[GPU_UUID_SIZE];
    if (REAL(cuDeviceGetUuid)(&bytes, device))
        return NULL;
    gpu_uuid_format(&bytes, uuid);
    struct card *card = find_card(uuid, device);

    LOCK(&guest.lock);
    if (!guest.by_device[device]) {
        card->device = device;
        memcpy(card->uuid, uuid, sizeof uuid);
        if (card->limit != UNLIMITED)
            log_at(LOG_INFO, "device %d is %s, limited to %llu MiB", device, uuid,
                   (unsigned long long)(card->limit / MIB));
    }
    guest.by_device[device] = card;
    return card;
}

struct card *guest_card(CUdevice device)
{
    if ((unsigned)device >= MAX_DEVICES)
        return NULL;
    struct card *card = guest.by_device[device];
    return card || !guest_grant() ? card : learn_device(device);
}

struct card *guest_card_at(CUmemLocation location)
{
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? guest_card(location.id) : NULL;
}

struct card *guest_current_card(void)
{
    CUdevice device;
    return !guest_grant() || REAL(cuCtxGetDevice)(&device) ? NULL : guest_card(device);
}

struct card *guest_nvml_card(nvmlDevice_t device)
{
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    if (!guest_grant() || REAL(nvmlDeviceGetUUID)(device, uuid, sizeof uuid))
        return NULL;
    return find_card(uuid, -1);
}

CUresult cuInit(unsigned int flags)
{
    guest_grant();
    return guest.state == BROKEN ? CUDA_ERROR_OPERATING_SYSTEM : REAL(cuInit)(flags);
}
