#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "../../limiter/allocation.h"
#include "../../sim/models.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char *text;

static char *every_variable(const char *name)
{
    (void)name;
    return text;
}

/* The agent's three files, HAMi's variables, and the simulator's list of cards. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    text = strndup((const char *)data, size);
    struct allocation allocation;
    allocation_from_environment(every_variable, &allocation);
    assert(allocation.cards[0].bytes > 0 && allocation.cards[0].share < 100);

    if (allocation_parse(text, &allocation) == 0) {
        struct allocation twice = allocation;
        assert(allocation_add(&twice, &allocation) && twice.n_cards == allocation.n_cards);
        for (unsigned i = 0; i < allocation.n_cards; i++)
            assert(allocation_find(&allocation, allocation.cards[i].uuid) == (int)i &&
                   allocation.cards[i].bytes != UNLIMITED &&
                   twice.cards[i].bytes == 2 * allocation.cards[i].bytes);
    }

    enum contention contention[USAGE_CARDS] = {0};
    contention_parse(text, &(struct allocation){.cards = {{.uuid = "GPU-a"}}, .n_cards = 1}, 1000,
                     contention);
    assert(contention[0] <= CONTENTION_OUTRANKED && contention[1] == CONTENTION_SHARED);

    struct process_report report = {0};
    assert(report_parse(text, "GPU-a", 7, "pid:[1]", &report) || !report.host_pid);

    struct card cards[MAX_CARDS];
    for (unsigned n = models_parse(text, text, cards); n-- > 0;)
        assert(cards[n].minor != n && cards[n].model.mib > 0);
    free(text);
    return 0;
}
