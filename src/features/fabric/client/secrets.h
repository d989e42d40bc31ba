/* Keeps credentials out of messages, since a server may quote a request in its error. */
#pragma once

#include "base/error.h"
#include "base/text.h"

/* Adds a credential, which may be NULL, in each spelling in which a request carries it. */
void secrets_add(struct strings *secrets, const char *secret);

/*
 * Returns the text as a printable message. It has "***" for each secret, for any long part of one,
 * and for anything that looks like a JSON Web Token. So cut a text only after this.
 */
struct error secrets_hide(const struct strings *secrets, const char *text);
