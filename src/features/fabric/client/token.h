/* The password grant of FTI's identity manager, with no I/O. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* What a fabric's Secret holds. Redfish has only the first two. */
struct fabric_credentials {
    char *user, *password, *client_id, *client_secret, *realm;
};

/* The path and the form of the request for a token. The caller frees each. */
char *token_path(const struct fabric_credentials *credentials);
char *token_form(const struct fabric_credentials *credentials);

/*
 * Returns the access token of a reply, which the caller frees, and sets `*ret_renew_at`. Times are
 * in ms of the wall clock. An error quotes nothing of the reply.
 */
char *token_read(const struct buf *body, int64_t now, int64_t *ret_renew_at, struct error *err);
