#include <assert.h>
#include <ctype.h>

#include "features/dra/cel/regex.h"

/* The states that have been reached at one place in the text. */
struct regex_frontier {
    uint16_t states[REGEX_MOST_STATES + 1];
    bool has[REGEX_MOST_STATES + 1];
    int count;
};

static void reach(struct regex_frontier *frontier, int state)
{
    if (frontier->has[state])
        return;
    frontier->has[state] = true;
    frontier->states[frontier->count++] = (uint16_t)state;
}

static bool is_word(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

static bool goes_on(enum regex_action action, const char *text, const char *at)
{
    if (action == REGEX_AT_START)
        return at == text;
    if (action == REGEX_AT_END)
        return !*at;
    if (action == REGEX_AT_WORD_EDGE || action == REGEX_OFF_WORD_EDGE)
        return ((at > text && is_word(at[-1])) != is_word(*at)) == (action == REGEX_AT_WORD_EDGE);
    return action == REGEX_FORK;
}

bool regex_search(const struct regex *regex, const char *text)
{
    struct regex_frontier frontiers[2] = {0};
    for (const char *at = text;; at++) {
        assert(isascii(*at));
        struct regex_frontier *now = &frontiers[(at - text) % 2];
        struct regex_frontier *next = &frontiers[(at - text + 1) % 2];
        reach(now, 0);
        for (int i = 0; i < now->count; i++) {
            int place = now->states[i];
            if (place == regex->count)
                return true;
            const struct regex_state *state = &regex->states[place];
            if (state->action == REGEX_READ && (state->set >> *at & 1))
                reach(next, place + 1);
            if (state->action == REGEX_FORK || state->action == REGEX_JUMP)
                reach(now, place + state->distance);
            if (goes_on(state->action, text, at))
                reach(now, place + 1);
        }
        if (!*at)
            return false;
        memset(now->has, 0, (size_t)regex->count + 1);
        now->count = 0;
    }
}
