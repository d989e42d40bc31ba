/*
 * Which Host headers the page answers to.
 *
 * Any web site can point a name of its own at 127.0.0.1, and its scripts may then read whatever
 * answers there. Their requests carry that site's name, so those are refused. The port is not
 * compared, since a tunnel may change it.
 */
#pragma once

#include "base/text.h"

/* The name or address in "HOST", "HOST:PORT" or "[V6]:PORT", or NULL. The caller frees it. */
char *host_without_port(const char *header);

bool address_is_loopback(const char *address);

/*
 * True if `header`, which may be NULL, names `address`, where the request arrived; or "localhost",
 * if that is a loopback address; or one of `names`.
 */
bool host_is_own(const char *header, const char *address, const struct strings *names);
