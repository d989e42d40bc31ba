#include "features/partition/agent/faults.h"

#include "agent/local_pods.h"
#include "agent/troubles.h"
#include "base/hash.h"
#include "features/partition/model/names.h"
#include "features/partition/model/state.h"
#include "vendor/nvidia/public/names.h"

enum { LONG_STREAK = 3 };

static const struct trouble_kind not_partitioned = {
    "CardNotCut", "cards",
    "Stop whatever holds the card, or reboot the node. The agent keeps trying", .withholds = false};

static const struct trouble_kind daemon_failing = {
    "MpsDaemonFailing", "cards",
    "Read control.log under the node's MPS folder. Kill a silent nvidia-cuda-mps-control, and any "
    "other process that holds the card: the agent then starts a new one",
    .withholds = false};

static const struct trouble_kind daemon_stays = {
    "MpsDaemonNotStopped", "driver",
    "Kill that card's nvidia-cuda-mps-control, or the driver cannot be unloaded",
    .withholds = false};

static const struct trouble_kind daemon_lost = {"MpsDaemonRestarted", "cards",
                                                "Restart the pod's containers, or delete it",
                                                .withholds = false};

static const struct trouble_kind plans_failing = {
    "PlansFailing", "cards",
    "Pods that need new slices wait. See the node's PlanFailed events, and keep other tools that "
    "make slices off the node",
    .withholds = false};

static const struct trouble_kind unknown_label = {
    "UnknownPartitioning", "cards",
    "Set the label to mig, mps or hybrid, or remove it. " NODE_MODE_RULES
    " is a list such as 0=mig,1-2=shared,3=auto, of cards that have those modes",
    .withholds = false};

static const struct trouble_kind no_spec = {
    "SliceSpecNotWritten", "agents",
    "Make the node's folder of CDI specs writable, and give it room", .withholds = true};

/* Whether the streak is long enough to report. If so, a pass is made due for when it ends. */
static bool streak_is_long(struct partition_manager *manager, const struct failure_streak *streak)
{
    int64_t left_ms = streak->ends_at - now_ms();
    if (streak->count < LONG_STREAK || left_ms <= 0)
        return false;
    manager_wake(manager, left_ms);
    return true;
}

/*
 * A read of a MIG card can fail by chance, so it is reported only once the card is not trusted. A
 * failed question to an MPS daemon is reported at once.
 */
static void report_card(struct partition_manager *manager, const struct gpu_state *card)
{
    struct agent *agent = manager->agent;
    const char *uuid = card->uuid, *why = card->trouble.text;
    bool is_mps = card->mode == MODE_MPS && !card->is_unrecorded;
    if (is_mps && *why)
        trouble_set(agent, &daemon_failing, NULL, uuid, "card %s: %s", uuid, why);
    else
        trouble_clear(agent, &daemon_failing, NULL, uuid);

    if (!is_mps && *why && !card->is_trusted)
        trouble_set(agent, &not_partitioned, NULL, uuid, "card %s: %s", uuid, why);
    else if (streak_is_long(manager, &card->failed_rebuilds))
        trouble_set(agent, &not_partitioned, NULL, uuid, "%s", card->failed_rebuilds.last.text);
    else
        trouble_clear(agent, &not_partitioned, NULL, uuid);
}

static bool wants_any_mode(const struct partition_manager *manager)
{
    for_each_gpu_state (card, manager)
        if (card->wanted_mode)
            return true;
    return false;
}

static void report_plans(struct partition_manager *manager)
{
    struct failure_streak *failures = &manager->plan.failures;
    if (!wants_any_mode(manager))
        *failures = (struct failure_streak){0};
    if (streak_is_long(manager, failures))
        trouble_set(manager->agent, &plans_failing, NULL, "",
                    "one plan for slices after another fails: %s", failures->last.text);
    else
        trouble_clear(manager->agent, &plans_failing, NULL, "");
}

static void report_rules(struct partition_manager *manager)
{
    if (*manager->rules_fault.text)
        trouble_set(manager->agent, &unknown_label, NULL, "", "%s", manager->rules_fault.text);
    else
        trouble_clear(manager->agent, &unknown_label, NULL, "");
}

void faults_report(struct partition_manager *manager)
{
    for_each_gpu_state (card, manager)
        report_card(manager, card);
    report_plans(manager);
    report_rules(manager);

    /* A pass means that the driver is in use again, so its upgrade is over or called off. */
    for (size_t i = 0; i < manager->stuck_daemons.count; i++)
        trouble_clear(manager->agent, &daemon_stays, NULL, manager->stuck_daemons.items[i]);
    strings_done(&manager->stuck_daemons);
}

void faults_forget_card(struct partition_manager *manager, const char *uuid)
{
    trouble_clear(manager->agent, &not_partitioned, NULL, uuid);
    trouble_clear(manager->agent, &daemon_failing, NULL, uuid);
}

void faults_note_cdi(struct partition_manager *manager, const struct error *failure)
{
    if (!failure) {
        trouble_clear(manager->agent, &no_spec, NULL, "");
        return;
    }
    trouble_set(manager->agent, &no_spec, NULL, "", "there is no CDI spec for the slices: %s",
                failure->text);
    manager_wake(manager, GPU_CHECK_MS);
}

void faults_note_quit(struct partition_manager *manager, const char *uuid,
                      const struct error *failure)
{
    if (!failure) {
        trouble_clear(manager->agent, &daemon_stays, NULL, uuid);
        return;
    }
    trouble_set(manager->agent, &daemon_stays, NULL, uuid,
                "the MPS daemon of card %s holds up the driver's upgrade: %s", uuid, failure->text);
    if (!strings_has(&manager->stuck_daemons, uuid))
        strings_add(&manager->stuck_daemons, uuid);
}

static bool is_mps_client_of(const struct checkpoint_entry *entry, const char *uuid)
{
    if (!text_starts(entry->resource, MPS_PREFIX))
        return false;
    for (size_t i = 0; i < entry->ids.count; i++)
        if (text_starts(entry->ids.items[i], uuid))
            return true;
    return false;
}

static void report_clients(struct agent *agent, const char *uuid,
                           const struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->n_entries; i++) {
        const struct checkpoint_entry *entry = &checkpoint->entries[i];
        const struct pod *pod = local_pods_find(agent, entry->uid);
        if (pod && !pod->pending && is_mps_client_of(entry, uuid))
            trouble_set(agent, &daemon_lost, pod, "",
                        "the MPS daemon of card %s ended and was started again, so processes "
                        "that were using the card have lost it",
                        uuid);
    }
}

void faults_note_new_daemons(struct partition_manager *manager, const struct checkpoint *checkpoint)
{
    for_each_gpu_state (card, manager) {
        if (card->has_new_daemon)
            report_clients(manager->agent, card->uuid, checkpoint);
        card->has_new_daemon = false;
    }
}

void faults_note_pod(struct partition_manager *manager, const char *uid, const json_t *object)
{
    const struct pod *pod = local_pods_find(manager->agent, uid);
    if (!pod || !pod_has_partitions(pod)) {
        json_object_del(manager->container_hashes, uid);
        return;
    }
    uint64_t hash = 0;
    for_each_json (status, json_at(object, "status", "containerStatuses"))
        hash = hash_text(hash, json_text_at(status, "containerID"));
    if (json_int_at(manager->container_hashes, uid) != (json_int_t)hash)
        trouble_clear(manager->agent, &daemon_lost, pod, "");
    json_object_set_new(manager->container_hashes, uid, json_integer((json_int_t)hash));
}
