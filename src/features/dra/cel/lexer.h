/* Splits a selector into tokens. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Set `at` to the text and zero the rest. cel_lexer_next() then gives the first token. */
struct cel_lexer {
    const char *at; /* after the token */
    const char *start;
    enum { TOKEN_END, TOKEN_NAME, TOKEN_NUMBER, TOKEN_STRING, TOKEN_SYMBOL } kind;
    struct buf text; /* a string's value, or any other token as it is written */
    uint64_t number;
};

/* After a failure, `start` is the place of the fault. */
int cel_lexer_next(struct cel_lexer *lexer, struct error *err);
void cel_lexer_done(struct cel_lexer *lexer);
