/*
 * The client of the fabric manager. It runs operations (model/operation.h) over HTTP.
 *
 * A back end (redfish.c, sunfish.c, fti.h, nec.c) decides which call comes next, and does no I/O;
 * protocol.h is its interface. client.c sends the calls, and deals with task monitors and
 * deadlines. login.c gets sessions and tokens. config.c has the table of providers, and reads their
 * flags and Secrets.
 */
#pragma once

#include "features/fabric/client/protocol.h"
#include "features/fabric/client/token.h"
#include "kube/client.h"
#include "net/http_client.h"

/* The flags. One that is NULL or empty falls back on the operator's environment variable. */
struct fabric_options {
    const char *provider, *endpoint, *secret_dir;
    const char *fti_api, *tenant_uuid, *cluster_uuid, *fti_secret;
    const char *apply_port, *manager_port; /* NEC's */
};

enum fabric_login { LOGIN_NONE, LOGIN_SESSION, LOGIN_TOKEN };

struct fabric_client;

struct fabric_provider {
    const char *name;
    const char *api; /* for a provider that has several; else NULL */
    fabric_back_end_fn *next;
    int (*configure)(struct fabric_client *fabric, const struct fabric_options *options,
                     struct error *err);
    enum fabric_login login;
    int64_t call_ms;
    bool names_cards; /* else it only sets counts, and chooses itself which card goes */
    bool asks_once;   /* a second call could bring a second card, or hide what the first did */
    bool lacks_uuids; /* so the operator has made them up */
};

struct fabric_client {
    fabric_back_end_fn *next; /* NULL if there is no fabric to talk to */
    struct error why_none;
    struct fabric_provider provider; /* zeroed if there is none */

    /*
     * Returns the leader's term, as in struct kube. An operation writes only in the term in which
     * it began. Set these three after fabric_client_open().
     */
    uint64_t (*term)(const void *arg);
    const void *term_arg;
    struct kube *kube;

    char *origins[FABRIC_KUBERNETES]; /* by service, the URL that a path is appended to */
    uint64_t calls, failures;

    /* The rest is private. */
    struct fti_settings fti;
    char *secret_dir, *secret_path; /* the Secret is mounted, or else read from the API server */
    struct fabric_credentials credentials;
    char *token;
    int64_t renew_at; /* of a bearer token, in ms of the wall clock */
    struct http_tls tls;
    bool logging_in, sessionless;
    json_t *systems; /* a cache for struct fabric_exchange */
    int64_t systems_until;
};

/*
 * A provider that is absent is no error, and neither is FTI or NEC with settings that will not do:
 * `why_none` then says so. Nothing is contacted. The options' strings must last.
 */
int fabric_client_open(struct fabric_client *fabric, const struct fabric_options *options,
                       struct error *err);
void fabric_client_done(struct fabric_client *fabric); /* once no operation runs */

/*
 * Runs the operation, fills in its outcome, and calls `done` from the event loop. The operation
 * must last until then.
 */
void fabric_client_run(struct fabric_client *fabric, struct fabric_operation *operation,
                       void (*done)(void *arg), void *arg);

/* Reads the Secret's files again, if it is mounted. */
int fabric_client_read_secret(struct fabric_client *fabric, struct error *err);

/* Takes the credentials from the Secret as the API server gave it. */
int fabric_client_take_secret(struct fabric_client *fabric, const struct buf *body,
                              struct error *err);
