#include "container.h"

#include <errno.h>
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
    struct sources sources;          /* Lists no card when BROKEN, so nothing is allowed. */
    _Atomic uint64_t limits_version; /* Of the usage file, when `cards` got their limits. */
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
        container.cards[i] = (struct card){.index = i,
                                           .limit = sources->allocation.cards[i].bytes,
                                           .share = sources->allocation.cards[i].share,
                                           .budget = sources->budgets[i]};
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

static void set_limits(const struct allocation *fresh)
{
    const struct allocation *first = &container.sources.allocation;
    for (unsigned i = 0; i < first->n_cards; i++) {
        int at = allocation_find(fresh, first->cards[i].uuid);
        struct card *card = &container.cards[i];
        if (at < 0 || card->budget->next)
            continue;
        card->budget->limit = fresh->cards[at].bytes;
        card->limit = fresh->cards[at].bytes;
        card->share = fresh->cards[at].share;
    }
}

/* A process that can no longer reach the file, as in a sandbox of its own, keeps its limits. */
__attribute__((noinline)) static bool read_limits_again(const struct usage_file *file)
{
    char text[4096];
    struct allocation fresh;
    LOCK(&container.lock);
    uint64_t version = file->limits_version;
    if (os_read_text(CONTAINER_LIMITS_FILE, text, sizeof text)) {
        if (allocation_parse(text, &fresh) == 0)
            set_limits(&fresh);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == EINTR) {
        return false;
    }
    container.limits_version = version;
    return true;
}

bool container_follow_limits(void)
{
    const struct usage_file *file = container.sources.items[0].map.file;
    return !file || file->limits_version == container.limits_version || read_limits_again(file);
}

unsigned container_share(unsigned index)
{
    return container.cards[index].share;
}

bool container_charge(struct card *card, uint64_t bytes)
{
    container_follow_limits();
    uint64_t version = container.limits_version;
    if (!budget_charge(card->budget, bytes))
        return false;
    if (container_follow_limits() &&
        (version == container.limits_version || budget_used(card->budget) <= card->limit))
        return true;
    budget_amend(card->budget, bytes, 0);
    return false;
}

static bool has_whole_card(const struct card *card)
{
    return card->whole_from && card->limit >= card->whole_from;
}

/* The note comes before the second look at the limit, as a charge does. */
bool container_skips_managed(struct card *card)
{
    container_follow_limits();
    if (!has_whole_card(card))
        return false;
    usage_map_note_uncharged(card->budget->map);
    return container_follow_limits() && has_whole_card(card);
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
static uint64_t least_limit_for_whole(CUdevice device)
{
    size_t total;
    if (container.sources.allocation.priority == LAST_PRIORITY ||
        REAL(cuDeviceTotalMem_v2)(&total, device))
        return 0;
    return max64(saturating_sub(total, 256 * MIB), 1);
}

static struct card *learn_device(CUdevice device)
{
    CUuuid bytes;
    char uuid[GPU_UUID_SIZE];
    if (REAL(cuDeviceGetUuid)(&bytes, device))
        return NULL;
    gpu_uuid_format(&bytes, uuid);
    struct card *card = find_card(uuid, device);
    uint64_t whole_from = least_limit_for_whole(device);

    LOCK(&container.lock);
    if (!container.by_device[device]) {
        card->device = device;
        card->whole_from = whole_from;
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
    if (!card && container_allocation())
        card = learn_device(device);
    if (card)
        container_follow_limits();
    return card;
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
    container_follow_limits();
    return find_card(uuid, -1);
}

CUresult cuInit(unsigned int flags)
{
    container_allocation();
    if (container.state == BROKEN)
        return CUDA_ERROR_OPERATING_SYSTEM;
    return REAL(cuInit)(flags);
}
