#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "../../limiter/grant.h"
#include "../../sim/models.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char *text;

static char *every_variable(const char *name)
{
    (void)name;
    return text;
}

/* The limits file, the contention file, HAMi's variables, and the simulator's list of cards. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    text = strndup((const char *)data, size);
    struct grant grant;
    grant_from_environment(every_variable, &grant);
    assert(grant.cards[0].bytes > 0 && grant.cards[0].share < 100);

    if (grant_parse(text, &grant) == 0)
        for (unsigned i = 0; i < grant.n_cards; i++)
            assert(grant_find(&grant, grant.cards[i].uuid) == (int)i &&
                   grant.cards[i].bytes != UNLIMITED);

    enum contention contention[USAGE_CARDS] = {0};
    contention_parse(text, &(struct grant){.cards = {{.uuid = "GPU-a"}}, .n_cards = 1}, 1000,
                     contention);
    assert(contention[0] <= CONTENTION_OUTRANKED && contention[1] == CONTENTION_SHARED);

    struct card cards[MAX_CARDS];
    for (unsigned n = models_parse(text, text, cards); n-- > 0;)
        assert(cards[n].minor != n && cards[n].model.mib > 0);
    free(text);
    return 0;
}
