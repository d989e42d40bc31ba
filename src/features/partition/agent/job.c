#include "features/partition/agent/job.h"

#include <assert.h>

#include "base/file.h"
#include "base/log.h"
#include "features/partition/agent/desired_plan.h"
#include "features/partition/agent/mps_daemons.h"
#include "net/loop.h"

enum {
    DEADLINE_MS = 30000, /* switching MIG mode can reset a card, which takes seconds */
    REBUILD_STREAK_MS = 3 * GPU_CHECK_MS,
    READ_PROFILES_AGAIN_MS = 30000,

    /*
     * The card's last reading is trusted until this many jobs have failed in a row. A read can fail
     * by chance, and a slice that turns unhealthy fails a pod that was just bound to it.
     */
    TRUSTED_FAILURES = 3,
};

/* The job's thread writes only here, and reads only what never changes in the manager. */
struct partition_job {
    struct partition_manager *manager;
    struct gpu_state *card;

    /* What to do */
    const char *uuid;
    enum partition_mode mode;
    bool mode_is_wanted, leaves_mode, has_partitions;
    bool needs_record; /* the card must not be changed unless its mode is on record */
    uint64_t to_delete;
    struct geometries wanted;
    char *plan_id; /* of the plan that fails if the change does; NULL for a rebuild */

    /* The outcome */
    bool is_recorded;
    int result, change_result;
    struct error err, change_err;
    struct mig_card reading;
    int capability_minors[MAX_POSITIONS][N_CAPABILITIES];
    int capability_major;
};

/* On the job's thread */

/* A driver in a container has the kernel's files under its own root too. */
static void read_kernel_file(const struct agent_options *options, const char *name, struct buf *out)
{
    AUTO_FREE char *path = path_join(options->host_root, name);
    if (!file_exists(path)) {
        free(path);
        path = path_join(options->driver_mount, name);
    }
    struct error ignored; /* the numbers are then unknown */
    file_read(path, 4 << 20, out, &ignored);
}

/* Reads the line "NUMBER nvidia-caps" of /proc/devices. Returns 0 if there is none. */
static int read_capability_major(const struct agent_options *options)
{
    AUTO(buf) devices = {0};
    read_kernel_file(options, "proc/devices", &devices);
    const char *line = strstr(buf_text(&devices), " nvidia-caps\n");
    if (!line)
        return 0;
    while (line > devices.data && line[-1] != '\n')
        line--;
    return (int)strtol(line, NULL, 10);
}

static void read_capability_minors(struct partition_job *job)
{
    const struct mig_card *reading = &job->reading;
    AUTO(buf) text = {0};
    read_kernel_file(&job->manager->agent->options, "proc/driver/nvidia-caps/mig-minors", &text);
    for_each_partition (partition, reading->geometries.items) {
        const struct mig_instance *instance = &reading->instances[partition->start];
        AUTO_FREE char *gpu_instance = xprintf("gpu%d/gi%u/access", reading->minor, instance->id);
        AUTO_FREE char *compute_instance =
            xprintf("gpu%d/gi%u/ci%u/access", reading->minor, instance->id, instance->compute_id);
        int *minors = job->capability_minors[partition->start];
        minors[0] = mig_find_minor(buf_text(&text), gpu_instance);
        minors[1] = mig_find_minor(buf_text(&text), compute_instance);
    }
}

static int run_mig(struct partition_job *job)
{
    const struct agent_options *options = &job->manager->agent->options;
    if (job->leaves_mode)
        return mig_set_mode(job->uuid, false, options->host_root, &job->err);
    if (job->to_delete || job->wanted.count)
        job->change_result =
            mig_change(job->uuid, job->to_delete, job->wanted.items, &job->change_err);
    if (job->mode_is_wanted && mig_set_mode(job->uuid, true, options->host_root, &job->err) < 0)
        return -1;
    if (mig_read(job->uuid, &job->reading, &job->err) < 0)
        return -1;
    read_capability_minors(job);
    job->capability_major = read_capability_major(options);
    return 0;
}

/* Returns 1 if a daemon had to be started. */
static int run_mps(struct partition_job *job)
{
    if (job->leaves_mode)
        return mps_daemons_end(job->manager, job->uuid, &job->err);
    return mps_daemons_keep(job->manager, job->uuid, !job->has_partitions, &job->err);
}

static void run_job(void *arg)
{
    struct partition_job *job = arg;
    const char *state_dir = job->manager->agent->options.state_dir;
    if (!job->leaves_mode) /* every time, which mends a record that was lost */
        job->is_recorded = mode_record_write(state_dir, job->uuid, job->mode, &job->err) == 0;
    if (job->needs_record && !job->is_recorded) {
        job->result = error_wrap(&job->err, "recording its mode");
        return;
    }
    if (job->mode == MODE_MIG)
        job->result = run_mig(job);
    else
        job->result = run_mps(job);

    /* A record that stays behind only makes the next agent leave the mode once more. */
    struct error err;
    if (job->leaves_mode && job->result == 0 && mode_record_remove(state_dir, job->uuid, &err) < 0)
        log_warn("%s", err.text);
}

/* Back on the loop */

/* A start_bit() for each slice of `now` that is the very one that `before` has. */
static uint64_t find_unchanged(const struct geometry *before, const struct geometry *now)
{
    uint64_t unchanged = 0;
    for_each_partition (partition, now) {
        const struct partition *old =
            geometry_partition(before, partition->profile, partition->start);
        if (old && streq(old->uuid, partition->uuid))
            unchanged |= start_bit(partition);
    }
    return unchanged;
}

/* Moves the job's reading to the card. */
static void take_reading(const struct partition_job *job)
{
    struct gpu_state *card = job->card;
    const struct geometry *geometry = job->reading.geometries.items;
    uint64_t unchanged = find_unchanged(gpu_state_last_geometry(card), geometry);
    for (int start = 0; start < MAX_POSITIONS; start++) {
        struct placement_state *placement = &card->placements[start];
        if (!(unchanged >> start & 1))
            placement_reset(placement);
        memcpy(placement->capability_minors, job->capability_minors[start],
               sizeof placement->capability_minors);
    }
    for_each_partition (partition, geometry)
        card->placements[partition->start].has_process = partition->used;
    mig_card_done(&card->actual);
    card->actual = job->reading;
    job->manager->capability_major = job->capability_major;
}

static void note_success(struct gpu_state *card)
{
    card->trouble = (struct error){0};
    card->failures = 0;
    card->is_trusted = true;
}

static void note_failure(struct gpu_state *card, const struct error *why)
{
    if (!streq(why->text, card->trouble.text))
        log_warn("card %s: %s", card->uuid, why->text);
    card->trouble = *why;
    card->failures++;
    if (card->failures >= TRUSTED_FAILURES)
        card->is_trusted = false;
}

static void mark_as_read(const struct partition_job *job)
{
    job->card->has_been_read = true;
    job->card->read_at = now_ms();
    manager_wake(job->manager, 0);
}

static void note_change(struct partition_job *job)
{
    struct gpu_state *card = job->card;
    card->is_changing = false;
    card->is_trusted = false; /* the reading from before the change is out of date */
    if (job->change_result >= 0) {
        card->failed_rebuilds = (struct failure_streak){0};
        return;
    }
    error_prepend(&job->change_err, "card %s", job->uuid);
    if (job->plan_id) {
        desired_plan_fail(job->manager, job->plan_id, &job->change_err);
        card->change_again_at = now_ms();
    } else {
        log_warn("%s", job->change_err.text);
        failure_streak_add(&card->failed_rebuilds, &job->change_err, REBUILD_STREAK_MS);
        card->change_again_at = now_ms() + GPU_CHECK_MS;
    }
}

static void note_mode_left(struct partition_manager *manager, struct gpu_state *card)
{
    log_info("%s: has left %s", card->uuid, mode_name(card->mode));
    gpu_state_reset(card);
    /* The card's facts must be read again before another mode begins, so that waits anew. */
    card->wanted_since = now_ms();
    gpus_recheck(nvidia_gpus(manager->agent));
}

static void job_ended(void *arg)
{
    AUTO_FREE struct partition_job *job = arg;
    struct gpu_state *card = job->card;
    card->has_job = false;
    if (card->is_changing)
        note_change(job);
    if (job->is_recorded)
        card->is_unrecorded = false;
    if (job->mode == MODE_MPS && job->result == 1)
        card->has_new_daemon = true;

    if (job->result < 0)
        note_failure(card, &job->err);
    else
        note_success(card);
    mark_as_read(job);
    if (job->reading.geometries.count)
        take_reading(job);
    if (job->leaves_mode && job->result == 0)
        note_mode_left(job->manager, card);
    geometries_done(&job->wanted);
    free(job->plan_id);
}

static void job_is_late(void *arg)
{
    const struct partition_job *job = arg;
    /* A read that waits out a stall of the whole driver says nothing against this card. */
    if (nvidia_gpus(job->manager->agent)->stalled && !job->card->is_changing)
        return;
    struct error why;
    error_write(&why, "no answer from the driver in %d s", DEADLINE_MS / 1000);
    job->card->is_trusted = false;
    note_failure(job->card, &why);
    mark_as_read(job);
    if (job->plan_id) {
        error_prepend(&why, "card %s", job->uuid);
        desired_plan_fail(job->manager, job->plan_id, &why);
    }
}

static struct partition_job *new_job(struct partition_manager *manager, struct gpu_state *card)
{
    assert(card->mode != MODE_NONE && !card->has_job);
    const struct geometry *geometry = gpu_state_last_geometry(card);
    struct partition_job *job = NEW(partition_job);
    *job = (struct partition_job){.manager = manager,
                                  .card = card,
                                  .uuid = card->uuid,
                                  .mode = card->mode,
                                  .mode_is_wanted = card->mode == card->wanted_mode,
                                  .has_partitions = geometry && geometry->n_partitions};
    job->needs_record = job->mode_is_wanted && card->is_unrecorded;
    return job;
}

static void start_job(struct partition_job *job)
{
    job->card->has_job = true;
    loop_offload(run_job, job_ended, job_is_late, DEADLINE_MS, job);
}

void job_read(struct partition_manager *manager, struct gpu_state *card)
{
    start_job(new_job(manager, card));
}

void job_change(struct partition_manager *manager, struct gpu_state *card, uint64_t to_delete,
                const struct geometry *wanted)
{
    struct partition_job *job = new_job(manager, card);
    job->to_delete = to_delete;
    if (wanted) {
        struct geometry *copy = geometries_add(&job->wanted, *wanted);
        for_each_partition (partition, wanted)
            geometry_add_partition(copy, *partition);
        /* The rebuild of a plan that was applied is tried again, and does not fail the plan. */
        if (!streq(manager->plan.id, manager->plan.applied_id))
            set_string(&job->plan_id, manager->plan.id);
    }
    card->is_changing = true;
    start_job(job);
}

void job_leave_mode(struct partition_manager *manager, struct gpu_state *card)
{
    struct partition_job *job = new_job(manager, card);
    job->leaves_mode = true;
    start_job(job);
}

static void read_profiles(void *arg)
{
    struct partition_job *job = arg;
    job->result = mig_read_profiles(job->uuid, &job->reading, &job->err);
}

static void profiles_read(void *arg)
{
    AUTO_FREE struct partition_job *job = arg;
    struct auto_state *automatic = &job->card->automatic;
    job->card->has_job = false;
    automatic->read_profiles_at = now_ms() + READ_PROFILES_AGAIN_MS;
    if (job->result < 0)
        log_warn("card %s: %s", job->uuid, job->err.text);
    if (job->result == 0 && job->reading.geometries.items->n_profiles) {
        automatic->profiles = NEW(mig_card);
        *automatic->profiles = job->reading;
    } else {
        mig_card_done(&job->reading);
    }
    manager_wake(job->manager, 0);
}

void job_read_profiles(struct partition_manager *manager, struct gpu_state *card)
{
    assert(!card->has_job);
    struct partition_job *job = NEW(partition_job);
    *job = (struct partition_job){.manager = manager, .card = card, .uuid = card->uuid};
    card->has_job = true;
    loop_offload(read_profiles, profiles_read, NULL, 0, job);
}
