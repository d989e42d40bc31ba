/*
 * Regular expressions for matches(): the common part of RE2's syntax, on ASCII text.
 *
 * A pattern becomes an automaton of a limited number of states, and a search follows all its paths
 * at once. So a search takes at most one step for each state and character, whatever the pattern.
 */
#pragma once

#include "base/error.h"

enum { REGEX_MOST_STATES = 500 };

/* One bit for each ASCII character. */
typedef unsigned __int128 regex_set;

struct regex_state {
    enum regex_action {
        REGEX_READ, /* one character of `set` */
        REGEX_FORK, /* to the next state, and to the one `distance` away */
        REGEX_JUMP, /* to the latter only */
        REGEX_AT_START,
        REGEX_AT_END,
        REGEX_AT_WORD_EDGE,
        REGEX_OFF_WORD_EDGE,
    } action;
    int distance;
    regex_set set;
};

/* To step past the last state is to match. */
struct regex {
    struct regex_state *states;
    int count;
};

/* Fills `regex` only on success. */
int regex_compile(struct regex *regex, const char *pattern, struct error *err);
void regex_done(struct regex *regex);

/* True if any part of `text`, which must be ASCII, matches. */
bool regex_search(const struct regex *regex, const char *text);
