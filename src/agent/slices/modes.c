/*
 * A card that is to be cut first takes no more shares, then is withheld once it has none, and only
 * then changes its mode. A file records each mode that is begun, so that it is undone when the
 * label goes, and so that a mode which another tool has set is not.
 */
#include "agent/slices/slices.h"
#include "base/file.h"
#include "base/log.h"
#include "model/names.h"

enum {
    LOOK_MS = GPU_CHECK_MS,
    LOOK_SOON_MS = 500,        /* while only a process keeps a slice */
    FIRST_MPS_CAPABILITY = 70, /* the first that limits a client's memory */
};

static const char *const mode_names[] = {"", "mig", "mps"};

static enum mode mode_named(const char *name)
{
    return streq(name, mode_names[MODE_MIG])   ? MODE_MIG
           : streq(name, mode_names[MODE_MPS]) ? MODE_MPS
                                               : MODE_NONE;
}

static char *record_path(const struct slices *slices, const char *uuid)
{
    return xprintf("%s/slices/%s", slices->agent->options.state_dir, uuid);
}

struct stock *stock_find(const struct slices *slices, const char *uuid)
{
    for_each_stock(stock, slices) if (streq(stock->uuid, uuid)) return stock;
    return NULL;
}

static const struct gpu *gpu_of(const struct slices *slices, const struct stock *stock)
{
    return gpus_find(&slices->agent->gpus, stock->uuid);
}

static bool answers(const struct slices *slices, const struct stock *stock)
{
    const struct gpu *gpu = gpu_of(slices, stock);
    return gpu && gpu_is_healthy(gpu);
}

bool stock_is_healthy(const struct slices *slices, const struct stock *stock)
{
    return answers(slices, stock) && (stock->trusted || !*stock->trouble.text);
}

bool modes_are_settled(const struct slices *slices)
{
    for_each_stock(stock, slices) if (stock->held && !stock->looked &&
                                      answers(slices, stock)) return false;
    return true;
}

static struct layout *start_mps_layout(struct stock *stock, const struct gpu_facts *facts)
{
    stock->now.minor = facts->minor;
    return layouts_add(&stock->now.layouts,
                       (struct layout){.uuid = stock->uuid,
                                       .mps = true,
                                       .memory = (int32_t)max64(
                                           0, min64(facts->memory, MAX_MEMORY) - MPS_ALLOWANCE_MIB),
                                       .most = facts->capability >= 75 ? 48 : 16});
}

/* MPS slices have no hardware, so the Node is their only record. */
static struct stock *stock_new(const struct slices *slices, const struct gpu_facts *facts)
{
    struct stock *stock = NEW(stock);
    stock->uuid = xstrdup(facts->uuid);
    AUTO_FREE char *path = record_path(slices, stock->uuid);
    const char *text = slices_annotation(slices, NODE_SLICES);
    AUTO(layouts) published = {0};
    AUTO(buf) record = {0};
    struct error ignored;
    if (text)
        layouts_decode(&published, text, &ignored);
    const struct layout *before = layouts_find(&published, stock->uuid);
    if (file_read(path, 16, &record, &ignored) == 0)
        stock->held = mode_named(buf_text(&record));
    else if (before)
        stock->held = before->mps ? MODE_MPS : MODE_MIG;
    if ((stock->held == MODE_MIG && !facts->can_mig) || (stock->held == MODE_MPS && facts->mig))
        stock->held = MODE_NONE;
    struct layout *layout = stock->held == MODE_MPS ? start_mps_layout(stock, facts) : NULL;
    for_each_cut(cut, layout && before && before->mps ? before : NULL)
        layout_add_cut(layout, (struct cut){.profile = cut->profile, .start = cut->start});
    return stock;
}

static void stock_clear(struct stock *stock)
{
    mig_card_done(&stock->now);
    for (size_t i = 0; i < LENGTH(stock->seats); i++)
        free(stock->seats[i].holder);
    *stock = (struct stock){.uuid = stock->uuid,
                            .wanted = stock->wanted,
                            .wanted_since = stock->wanted_since,
                            .withheld = stock->withheld,
                            .next = stock->next};
}

static enum mode mode_wanted(const struct slices *slices, const struct gpu *gpu)
{
    const struct agent *agent = slices->agent;
    enum mode mode =
        mode_named(json_text_at(agent->node.object, "metadata", "labels", NODE_PARTITIONING));
    if (!gpu || !mode)
        return MODE_NONE;
    AUTO(strings) leaving = {0};
    strings_split(&leaving, slices_annotation(slices, NODE_RELEASE));
    bool able = mode == MODE_MIG ? gpu->facts.can_mig
                                 : gpu->facts.capability >= FIRST_MPS_CAPABILITY &&
                                       (gpu->facts.mig || gpu->facts.memory > MPS_ALLOWANCE_MIB);
    return able && !inventory_hides(agent, gpu) && !strings_has(&leaving, gpu->facts.uuid)
               ? mode
               : MODE_NONE;
}

static bool is_published_as_shared(const struct slices *slices, const struct stock *stock)
{
    const char *cards = slices_annotation(slices, NODE_CARDS);
    return cards && strstr(cards, stock->uuid);
}

static void follow(struct slices *slices, struct stock *stock)
{
    enum mode wanted = mode_wanted(slices, gpu_of(slices, stock));
    if (wanted != stock->wanted) {
        log_info("%s: is to be %s", stock->uuid, wanted ? mode_names[wanted] : "shared");
        stock->wanted = wanted;
        stock->wanted_since = now_ms();
        stock->failures = 0;
        inventory_publish(slices->agent);
    }
    int64_t closing = stock->wanted_since + CLOSING_MS - now_ms();
    if (closing > 0)
        slices_wake(slices, closing);
    stock->withheld =
        stock->held || (wanted && (!is_published_as_shared(slices, stock) ||
                                   (closing <= 0 && slices->knows_pods &&
                                    !claims_card_is_shared(slices, stock->uuid, NULL))));
}

void modes_follow(struct slices *slices)
{
    const struct gpus *gpus = &slices->agent->gpus;
    if (!slices->agent->node.object)
        return;
    struct stock **link = &slices->stocks;
    while (*link) {
        struct stock *stock = *link;
        if (gpu_of(slices, stock) || stock->errand || stock->held == MODE_MPS) {
            link = &stock->next;
            continue;
        }
        *link = stock->next;
        stock_clear(stock);
        free(stock->uuid);
        free(stock);
    }
    for (const struct gpu *gpu = gpus->items; gpus->surveyed && gpu < gpus->items + gpus->count;
         gpu++) {
        if (*gpu->facts.uuid && !stock_find(slices, gpu->facts.uuid)) {
            *link = stock_new(slices, &gpu->facts);
            link = &(*link)->next;
        }
    }
    for_each_stock(stock, slices) follow(slices, stock);
}

static void begin(struct slices *slices, struct stock *stock)
{
    const struct gpu_facts *facts = &gpu_of(slices, stock)->facts;
    /* A card that another tool left in MIG mode is taken over as such, and then left in turn. */
    enum mode mode = facts->mig ? MODE_MIG : stock->wanted;
    AUTO_FREE char *path = record_path(slices, stock->uuid), *folder = path_folder(path);
    struct error err;
    if (file_make_folder(folder, 0755, &err) < 0 ||
        file_replace(path, mode_names[mode], strlen(mode_names[mode]), 0644, &err) < 0) {
        log_warn("%s cannot be cut: %s", stock->uuid, err.text);
        return;
    }
    stock->held = mode;
    if (mode == MODE_MPS)
        start_mps_layout(stock, facts);
    errand_look(slices, stock);
}

void modes_left(struct slices *slices, struct stock *stock)
{
    AUTO_FREE char *path = record_path(slices, stock->uuid);
    struct error err;
    log_info("%s: has left %s", stock->uuid, mode_names[stock->held]);
    if (file_remove_tree(path, &err) < 0)
        log_warn("%s", err.text);
    stock_clear(stock);
    stock->wanted_since = now_ms(); /* the facts must be read again before another mode begins */
    gpus_recheck(&slices->agent->gpus);
}

static int64_t look_interval(const struct stock *stock)
{
    if (stock->failures)
        return min64(INT64_C(250) << min64(stock->failures, 8), 30000);
    for_each_cut(cut,
                 stock_layout(stock)) if (stock->seats[cut->start].busy &&
                                          !stock->seats[cut->start].assigned) return LOOK_SOON_MS;
    return LOOK_MS;
}

void modes_advance(struct slices *slices, struct stock *stock, const struct admission *kubelet)
{
    bool leaving = stock->held != stock->wanted;
    if (stock->errand || slices->agent->stopping_since ||
        (!answers(slices, stock) && !(stock->held && leaving)))
        return;
    if (!stock->held) {
        bool adopts = gpu_of(slices, stock)->facts.mig && stock->wanted == MODE_MIG;
        if (stock->withheld && stock->wanted && !is_published_as_shared(slices, stock) &&
            !claims_card_is_shared(slices, stock->uuid, kubelet) &&
            (adopts || now_ms() >= stock->wanted_since + CLOSING_MS))
            begin(slices, stock);
        return;
    }
    const struct layout *layout = stock->now.layouts.items;
    bool emptied = leaving && layout && !layout->n_cuts;
    int64_t wait = !stock->looked || (emptied && !stock->failures)
                       ? 0
                       : stock->looked_at + look_interval(stock) - now_ms();
    if (wait > 0)
        slices_wake(slices, wait);
    else if (emptied)
        errand_leave(slices, stock);
    else
        errand_look(slices, stock);
}
