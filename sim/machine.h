/* The simulated machine: its cards, and what each process holds and runs on them.
 *
 * It is one file that every process maps, so there is no server. Nothing in it is a pointer or a
 * PID. A process owns a channel by holding a POSIX lock on the byte of that number, which tells any
 * reader whether the owner lives, and its PID in the reader's own namespace.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "nvidia/uuid.h"

#define MIB ((uint64_t)1 << 20)
#define MILLISECOND ((uint64_t)1000000)
#define DRIVER_RESERVED (256 * MIB)   /* Of each card, before any process uses it. */
#define SAMPLE_NS (1000000000ULL / 6) /* The period of utilisation samples. */

enum {
    MAX_CARDS = 16,
    MAX_CHANNELS = 1024,
    QUEUE_DEPTH = 1024,
    SAMPLES = 64,
    XID_LOG = 64,
    GROUPS = 16,
    MAX_INSTANCES = 8
};

enum fault { FAULT_NONE, FAULT_LOST, FAULT_HUNG, FAULT_WORN };

enum presence {
    CARD_PRESENT,
    CARD_DRAINING, /* Hidden from new processes. */
    CARD_REMOVED,  /* Still in its slot, but the system has let go of it. */
    CARD_UNPLUGGED
};

struct model {
    char key[16]; /* As KERF_SIM_GPUS spells it. */
    char name[64];
    unsigned mib;
    unsigned multiprocessors;
    unsigned pci_id;
    unsigned capability; /* 80 for compute capability 8.0. */
    unsigned positions;  /* MIG's memory slices; 0 if it has no MIG. */
    unsigned gb[4];      /* In the names of the profiles that cover 1, 2, 4 and 8 positions. */
};

/* A GPU instance. Serial numbers are never used again, and 0 means that there is none. */
struct instance {
    unsigned serial, id, profile; /* The profile's index. */
    struct compute_instance {
        unsigned serial, slices;
    } computes[MAX_INSTANCES]; /* By id. */
};

enum trap { TRAP_NONE, TRAP_KILL_AFTER_CALL, TRAP_KILL_AFTER_CHANGE, TRAP_FAIL_CHANGE };

/* A slot on the bus, and the card that is or was last in it. */
struct card {
    struct model model;
    CUuuid uuid;
    unsigned minor;
    _Atomic enum fault fault;
    _Atomic enum presence presence;
    _Atomic unsigned plugs; /* Tells this card from earlier ones in the slot. */
    _Atomic bool persistent;
    _Atomic bool exclusive, mig, mig_pending;
    struct instance instances[MAX_INSTANCES]; /* By start. */
    enum trap trap;                           /* Springs on a MIG call, when the count runs out. */
    unsigned trap_count;
    uint64_t used; /* Bytes, over all channels. */
    uint64_t peak;
    uint64_t clock;      /* The timeline has been played up to here. */
    uint64_t slice_left; /* Of the running channel's turn. */
    unsigned running;
};

/* A kernel, or with no duration the mark of an event. */
struct work {
    uint64_t ns;      /* Time left to run; once done, the time at which it ended. */
    uint32_t release; /* Collectives: the count of arrivals that ends the wait; 0 before arrival. */
    uint16_t group;
    uint16_t parties; /* 0 for an ordinary kernel. */
};

/* One process on one card. Its work runs in order, whatever the stream. */
struct channel {
    bool open;
    unsigned card;
    unsigned instance; /* Its serial number, or 0. */
    uint64_t bytes;
    uint64_t busy_ns;
    uint64_t submitted, done; /* Counts of work; `queue` is indexed modulo its depth. */
    struct {
        uint64_t period, busy_ns;
    } samples[SAMPLES];
};

struct machine {
    uint64_t magic;
    pthread_mutex_t lock; /* Guards all that changes, except the atomics. */
    int64_t epoch_ns;     /* The wall clock less the monotonic one. */
    uint64_t swept_at;
    unsigned n_cards;    /* No slot from here on has been used. */
    unsigned n_channels; /* No channel from here on is open. */
    _Atomic bool no_process_samples, unloaded;
    unsigned serials;
    struct card cards[MAX_CARDS];
    uint32_t arrivals[GROUPS];
    uint64_t n_xids;
    struct {
        unsigned card, code;
    } xids[XID_LOG];
    struct channel channels[MAX_CHANNELS];
    struct work queues[MAX_CHANNELS][QUEUE_DEPTH];
};

/* Maps the machine, first creating it from KERF_SIM_GPUS if need be. NULL means no driver. */
struct machine *machine_open(void);

uint64_t machine_now(void);
void machine_sleep(uint64_t ns);
void machine_lock(struct machine *machine);
void machine_unlock(struct machine *machine);

/* Blocks while the card hangs. False if it is lost. Call it unlocked. */
bool card_answers(const struct card *card);

/* Returns the card that `name` (an index into `among`, or a UUID or its start) picks, or -1. */
int machine_find_card(const struct machine *machine, const char *name, size_t length,
                      const unsigned *among, unsigned n_among);

/* Lists the cards that NVIDIA_VISIBLE_DEVICES would let into a container, in bus order. */
unsigned machine_visible(const struct machine *machine, unsigned cards[MAX_CARDS]);

/* The rest need the lock. */

void machine_raise_xid(struct machine *machine, unsigned card, unsigned code);

/* Puts a card in the first free slot, which it returns; -1 if there is none. */
int machine_plug(struct machine *machine, const struct card *card);

/* Whether any process had a channel on the card at the last sweep. */
bool machine_card_in_use(const struct machine *machine, unsigned card);

/* Closes the channels of dead processes. */
void machine_sweep(struct machine *machine);

uint64_t card_free_bytes(const struct card *card);

/* Returns a new channel's number, or -1 if all are taken. */
int channel_open(struct machine *machine, unsigned card);
void channel_close(struct machine *machine, unsigned channel);

/* Takes memory from the channel's card; false if it has too little. */
bool channel_take(struct machine *machine, unsigned channel, uint64_t bytes);
void channel_give(struct machine *machine, unsigned channel, uint64_t bytes);

/* The owner's PID at the last sweep. One from outside the caller's namespace shows as a number that
 * no PID has. */
unsigned channel_pid(unsigned channel);

/* Plays every card's queues up to the present, which it returns. */
uint64_t timeline_advance(struct machine *machine);

/* The time for which the channel ran in sample periods `first` to `last`. */
uint64_t timeline_busy(const struct channel *channel, uint64_t first, uint64_t last);
