/* Self-signed serving certificates, as PEM. */
#pragma once

#include <openssl/types.h>
#include <time.h>

#include "base/error.h"
#include "base/text.h"

/* Makes a P-256 key and a certificate for `names` (DNS or IP). The caller frees both. */
int certificate_issue(const struct strings *names, time_t now, int64_t lifetime, char **ret_cert,
                      char **ret_key, struct error *err);

/*
 * When the certificate should be replaced: after two thirds of its life. 0 if it is unreadable,
 * does not go with `key`, or lacks one of `names`.
 */
time_t certificate_renewal_time(const char *cert, const char *key, const struct strings *names);

int certificate_use(SSL_CTX *tls, const char *cert, const char *key, struct error *err);
