#include "container.h"

#include <stdlib.h>
#include <string.h>

#include "blocks.h"
#include "context.h"
#include "footprint.h"
#include "log.h"
#include "meter.h"
#include "observer.h"
#include "os.h"
#include "pool.h"
#include "throttle.h"
#include "vmm.h"

enum state {
    UNSTARTED,
    PASSING_THROUGH, /* The container has no limits. */
    LIMITING,
    BROKEN, /* It has limits, but they cannot be read or enforced. cuInit fails. */
};

static struct container {
    pthread_mutex_t lock;
    _Atomic enum state state;
    struct sources sources; /* Lists no card when BROKEN, so nothing is allowed. */
    struct account unlisted;
    struct card cards[N_CARDS];
    _Atomic(struct card *) by_device[MAX_DEVICES];
} container;

/*
 * A child inherits neither the parent's GPU memory nor its slot in the usage file. The limiter
 * starts afresh if the child calls a hook.
 */
static void after_fork(void)
{
    memset(&container, 0, sizeof container);
    blocks_after_fork();
    context_after_fork();
    footprint_after_fork();
    meter_after_fork();
    observer_after_fork();
    pool_after_fork();
    throttle_after_fork();
    vmm_after_fork();
}

static enum state start(void)
{
    enum sources_outcome outcome = sources_open(&container.sources);
    if (outcome == SOURCES_NONE)
        return PASSING_THROUGH;
    if (outcome == SOURCES_READ)
        return LIMITING;
    memset(&container.sources, 0, sizeof container.sources);
    usage_map_open_private(&container.sources.items[0].map);
    return BROKEN;
}

static void set_up_cards(void)
{
    static struct usage_card unlisted_usage;
    const struct sources *sources = &container.sources;
    for (unsigned i = 0; i < sources->allocation.n_cards; i++)
        container.cards[i] = (struct card){
            .index = i, .limit = sources->allocation.cards[i].bytes, .budget = sources->budgets[i]};
    container.unlisted = (struct account){
        .map = &sources->items[0].map, .usage = &unlisted_usage, .position = UNLISTED_CARD};
    container.cards[UNLISTED_CARD] =
        (struct card){.index = UNLISTED_CARD, .budget = &container.unlisted};
}

/* Not inlined, because its stack frame would slow down every call of container_allocation. */
__attribute__((noinline)) static enum state start_once(void)
{
    static bool watching_forks;
    LOCK(&container.lock);
    if (container.state != UNSTARTED)
        return container.state;
    if (!watching_forks)
        watching_forks = pthread_atfork(NULL, NULL, after_fork) == 0;

    enum state state = start();
    int log_level = container.sources.allocation.log_level;
    log_set_level(log_level < 0 ? 0 : log_level);
    set_up_cards();
    container.state = state;
    return state;
}

const struct allocation *container_allocation(void)
{
    enum state state = container.state;
    if (state == UNSTARTED)
        state = start_once();
    if (state == PASSING_THROUGH)
        return NULL;
    return &container.sources.allocation;
}

const struct sources *container_sources(void)
{
    return &container.sources;
}

bool container_has_agent(void)
{
    return sources_are_agents(&container.sources);
}

/* Returns the item at `position` of a comma-separated list, or NULL. `list` may be NULL. */
static const char *list_item(const char *list, int position)
{
    while (list && position-- > 0) {
        list = strchr(list, ',');
        if (list)
            list++;
    }
    return list;
}

/* Returns the card number that CUDA_VISIBLE_DEVICES gives for a CUDA device, else the device's. */
static int undo_cuda_renumbering(CUdevice device)
{
    const char *digit = list_item(getenv("CUDA_VISIBLE_DEVICES"), device);
    if (!digit || *digit < '0' || *digit > '9')
        return device;
    int index = 0;
    for (; *digit >= '0' && *digit <= '9' && index < USAGE_CARDS; digit++)
        index = index * 10 + *digit - '0';
    return index;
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
    return undo_cuda_renumbering(device);
}

static struct card *find_card(const char *uuid, CUdevice device)
{
    int index;
    if (container_has_agent())
        index = allocation_find(&container.sources.allocation, uuid);
    else
        index = position_in_environment(uuid, device);
    if (index < 0 || (unsigned)index >= container.sources.allocation.n_cards)
        index = UNLISTED_CARD;
    return &container.cards[index];
}

/*
 * The agent offers up to 256 MiB less than a card's size if a small process already uses the card.
 * A loan never has a card to itself.
 */
static bool covers_whole_card(const struct card *card, CUdevice device)
{
    size_t total;
    return card->limit > 0 && container.sources.allocation.priority != LAST_PRIORITY &&
           !REAL(cuDeviceTotalMem_v2)(&total, device) &&
           saturating_add(card->limit, 256 * MIB) >= total;
}

static struct card *learn_device(CUdevice device)
{
    CUuuid bytes;
    char uuid[GPU_UUID_SIZE];
    if (REAL(cuDeviceGetUuid)(&bytes, device))
        return NULL;
    gpu_uuid_format(&bytes, uuid);
    struct card *card = find_card(uuid, device);
    bool is_whole = covers_whole_card(card, device);

    LOCK(&container.lock);
    if (!container.by_device[device]) {
        card->device = device;
        card->is_whole = is_whole;
        memcpy(card->uuid, uuid, sizeof uuid);
        if (card->limit != UNLIMITED)
            log_at(LOG_INFO, "device %d is %s, limited to %llu MiB", device, uuid,
                   (unsigned long long)(card->limit / MIB));
    }
    container.by_device[device] = card;
    return card;
}

struct card *container_card(CUdevice device)
{
    if ((unsigned)device >= MAX_DEVICES)
        return NULL;
    struct card *card = container.by_device[device];
    if (card || !container_allocation())
        return card;
    return learn_device(device);
}

struct card *container_card_at(CUmemLocation location)
{
    if (location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return NULL;
    return container_card(location.id);
}

struct card *container_current_card(void)
{
    CUdevice device;
    if (!container_allocation() || REAL(cuCtxGetDevice)(&device))
        return NULL;
    return container_card(device);
}

struct card *container_nvml_card(nvmlDevice_t device)
{
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    if (!container_allocation() || REAL(nvmlDeviceGetUUID)(device, uuid, sizeof uuid))
        return NULL;
    return find_card(uuid, -1);
}

CUresult cuInit(unsigned int flags)
{
    container_allocation();
    if (container.state == BROKEN)
        return CUDA_ERROR_OPERATING_SYSTEM;
    return REAL(cuInit)(flags);
}
