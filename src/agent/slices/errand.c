#include "agent/slices/slices.h"
#include "base/file.h"
#include "base/log.h"
#include "device/mps.h"
#include "net/loop.h"

/* Switching MIG mode can reset a card, which takes seconds. */
enum { DEADLINE_MS = 30000 };

/* A look can fail by chance, and a slice that turns unhealthy fails a pod that was just bound. */
enum { FAILED_LOOKS = 3 };

const char *mps_dir = "/run/kerf/mps";

/* Its thread touches neither `slices` nor `stock`, but for their constant strings. */
struct errand {
    struct slices *slices;
    struct stock *stock;
    const struct agent_options *options;
    const char *uuid;
    enum mode mode;
    bool stays, leaves, has_slices;
    uint64_t doomed;
    struct layouts wanted;
    char *plan_id;

    int result, change_result;
    struct error err, change_err;
    struct mig_card card;
    int caps[MAX_POSITIONS][2], caps_major;
};

/* A driver in a container has the kernel's files under its own root too. */
static void read_proc(const struct agent_options *options, const char *name, struct buf *out)
{
    AUTO_FREE char *drivers = path_join(options->driver_mount, name),
                   *hosts = path_join(options->host_root, name);
    struct error ignored;
    file_read(file_exists(hosts) ? hosts : drivers, 4 << 20, out, &ignored);
}

static void read_caps(struct errand *errand)
{
    AUTO(buf) minors = {0};
    AUTO(buf) devices = {0};
    read_proc(errand->options, "proc/driver/nvidia-caps/mig-minors", &minors);
    read_proc(errand->options, "proc/devices", &devices);
    const char *line = strstr(buf_text(&devices), " nvidia-caps\n");
    while (line && line > devices.data && line[-1] != '\n')
        line--;
    errand->caps_major = line ? (int)strtol(line, NULL, 10) : 0;
    for_each_cut(cut, errand->card.layouts.items)
    {
        const struct mig_instance *instance = &errand->card.instances[cut->start];
        AUTO_FREE char *outer = xprintf("gpu%d/gi%u/access", errand->card.minor, instance->id);
        AUTO_FREE char *inner = xprintf("gpu%d/gi%u/ci%u/access", errand->card.minor, instance->id,
                                        instance->compute_id);
        errand->caps[cut->start][0] = mig_find_minor(buf_text(&minors), outer);
        errand->caps[cut->start][1] = mig_find_minor(buf_text(&minors), inner);
    }
}

static int tend_mig(struct errand *errand)
{
    struct error *err = &errand->err;
    if (errand->leaves)
        return mig_set_mode(errand->uuid, false, err);
    if (errand->doomed || errand->wanted.count)
        errand->change_result =
            mig_change(errand->uuid, errand->doomed, errand->wanted.items, &errand->change_err);
    if ((errand->stays && mig_set_mode(errand->uuid, true, err) < 0) ||
        mig_read(errand->uuid, &errand->card, err) < 0)
        return -1;
    read_caps(errand);
    return 0;
}

static int tend_mps(struct errand *errand)
{
    AUTO_FREE char *folder = path_join(mps_dir, errand->uuid);
    struct mps_daemon daemon = {errand->uuid, folder, errand->options->driver_mount,
                                errand->options->host_root};
    return errand->leaves ? mps_end(&daemon, &errand->err)
                          : mps_keep(&daemon, !errand->has_slices, &errand->err);
}

static void work(void *arg)
{
    struct errand *errand = arg;
    errand->result = errand->mode == MODE_MIG ? tend_mig(errand) : tend_mps(errand);
}

static void take_reading(struct stock *stock, struct errand *errand)
{
    uint64_t same = 0;
    for_each_cut(cut, errand->card.layouts.items)
    {
        const struct cut *old = layout_cut(stock->now.layouts.items, cut->profile, cut->start);
        same |= old && streq(old->uuid, cut->uuid) ? start_bit(cut) : 0;
    }
    for (int start = 0; start < MAX_POSITIONS; start++) {
        struct seat *seat = &stock->seats[start];
        if (!(same >> start & 1)) {
            free(seat->holder);
            *seat = (struct seat){0};
        }
        memcpy(seat->caps, errand->caps[start], sizeof seat->caps);
    }
    for_each_cut(cut, errand->card.layouts.items) stock->seats[cut->start].busy = cut->used;
    mig_card_done(&stock->now);
    stock->now = errand->card;
    errand->slices->caps_major = errand->caps_major;
}

static void note_outcome(const struct errand *errand, const struct error *failure)
{
    struct agent *agent = errand->slices->agent;
    struct stock *stock = errand->stock;
    if (failure && !streq(failure->text, stock->trouble.text))
        event_raise(&agent->kube, agent_subject(agent), true, "CardNotCut", "card %s: %s",
                    stock->uuid, failure->text);
    stock->trouble = failure ? *failure : (struct error){0};
    stock->failures = failure ? stock->failures + 1 : 0;
    stock->trusted = !failure || (stock->trusted && stock->failures < FAILED_LOOKS);
    stock->looked = true;
    stock->looked_at = now_ms();
    slices_wake(errand->slices, 0);
}

static void note_failed_change(struct errand *errand)
{
    error_prepend(&errand->change_err, "card %s", errand->uuid);
    if (errand->plan_id)
        apply_fail(errand->slices, errand->plan_id, &errand->change_err);
    else
        log_warn("%s", errand->change_err.text);
    errand->stock->change_at = now_ms() + (errand->plan_id ? 0 : GPU_CHECK_MS);
}

static void done(void *arg)
{
    AUTO_FREE struct errand *errand = arg;
    struct stock *stock = errand->stock;
    stock->errand = NULL;
    stock->trusted &= !stock->changing;
    stock->changing = false;
    if (errand->change_result < 0)
        note_failed_change(errand);
    note_outcome(errand, errand->result < 0 ? &errand->err : NULL);
    if (errand->card.layouts.count)
        take_reading(stock, errand);
    if (errand->leaves && errand->result == 0)
        modes_left(errand->slices, stock);
    layouts_done(&errand->wanted);
    free(errand->plan_id);
}

static void late(void *arg)
{
    const struct errand *errand = arg;
    struct error why;
    error_write(&why, "no answer from the driver in %d s", DEADLINE_MS / 1000);
    errand->stock->trusted = false;
    note_outcome(errand, &why);
    if (errand->plan_id) {
        error_prepend(&why, "card %s", errand->uuid);
        apply_fail(errand->slices, errand->plan_id, &why);
    }
}

static struct errand *errand_new(struct slices *slices, struct stock *stock)
{
    struct errand *errand = NEW(errand);
    const struct layout *layout = stock->now.layouts.items;
    *errand = (struct errand){slices,
                              stock,
                              &slices->agent->options,
                              stock->uuid,
                              stock->held,
                              .stays = stock->held == stock->wanted,
                              .has_slices = layout && layout->n_cuts};
    return errand;
}

static void send_off(struct errand *errand)
{
    errand->stock->errand = errand;
    loop_offload(work, done, late, DEADLINE_MS, errand);
}

void errand_look(struct slices *slices, struct stock *stock)
{
    send_off(errand_new(slices, stock));
}

void errand_change(struct slices *slices, struct stock *stock, uint64_t doomed,
                   const struct layout *wanted)
{
    struct errand *errand = errand_new(slices, stock);
    errand->doomed = doomed;
    struct layout *copy = wanted ? layouts_add(&errand->wanted, *wanted) : NULL;
    for_each_cut(cut, wanted) layout_add_cut(copy, *cut);
    /* The rebuild of a plan that was applied is tried again, and does not fail the plan. */
    if (wanted && !streq(slices->plan_id, slices->applied_id))
        set_string(&errand->plan_id, slices->plan_id);
    stock->changing = true;
    send_off(errand);
}

void errand_leave(struct slices *slices, struct stock *stock)
{
    struct errand *errand = errand_new(slices, stock);
    errand->leaves = true;
    send_off(errand);
}

void errand_stop_mps(const struct slices *slices, const struct stock *stock)
{
    struct errand errand = {
        .options = &slices->agent->options, .uuid = stock->uuid, .leaves = true};
    if (tend_mps(&errand) < 0)
        log_warn("%s: %s", stock->uuid, errand.err.text);
}

bool errand_quit_daemons(const struct agent_options *options)
{
    AUTO(strings) uuids = {0};
    bool all = true;
    file_list(mps_dir, &uuids);
    for (size_t i = 0; i < uuids.count; i++) {
        AUTO_FREE char *folder = path_join(mps_dir, uuids.items[i]);
        struct mps_daemon daemon = {uuids.items[i], folder, options->driver_mount,
                                    options->host_root};
        struct error err;
        if (mps_quit(&daemon, &err) < 0) {
            log_warn("%s: %s", daemon.uuid, err.text);
            all = false;
        }
    }
    return all;
}
