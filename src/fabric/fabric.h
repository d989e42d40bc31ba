/* The fabric manager: runs errands over HTTP, with Redfish's sessions and task monitors. */
#pragma once

#include "fabric/protocol.h"
#include "net/http_client.h"

struct fabric {
    back_end_fn *next; /* NULL if there is no fabric to talk to */
    struct error why_none;
    bool names_cards; /* else it only sets counts, and chooses itself which card goes */

    /* Asked before each write. Set it after fabric_open(). */
    bool (*may_write)(const void *arg);
    const void *arg;

    uint64_t calls, failures;

    /* The rest is private. */
    char *origin, *secret_dir;
    char *user, *password, *token;
    struct http_tls tls;
    bool logging_in, sessionless;
    json_t *systems;
    int64_t systems_until;
};

/*
 * Empty texts fall back on the existing operator's variables. A provider that is absent, or that
 * kerf knows of but lacks, is no error: `why_none` then says so. Nothing is contacted.
 */
int fabric_open(struct fabric *fabric, const char *provider, const char *endpoint,
                const char *secret_dir, struct error *err);

/* Fills in the errand's outcome and calls `done`, from the loop. The errand must last until then.
 */
void fabric_run(struct fabric *fabric, struct errand *errand, void (*done)(void *arg), void *arg);

/* Reads the Secret's files again. */
int fabric_read_secret(struct fabric *fabric, struct error *err);
