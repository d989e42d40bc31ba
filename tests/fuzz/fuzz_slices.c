#include "agent/checkpoint.h"
#include "agent/slices/verdict.h"
#include "device/mig.h"
#include "fuzz.h"

/* What the agent reads to cut cards: the driver's texts, kubelet's whole checkpoint, and a plan. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    AUTO(admission) admission = {0};
    AUTO(layouts) layouts = {0};
    struct error err;
    checkpoint_parse(&admission, (const char *)data, size, NULL, &err);
    if (layouts_decode(&layouts, text, &err) == 0 && layouts.count > 1) {
        verdict_check(&layouts.items[0], &layouts.items[1], &err);
        verdict_of(&layouts.items[0], &layouts.items[1], size);
    }
    assert(mig_find_minor(text, "gpu0/gi1/access") >= -1);
    assert(!strpbrk(mig_profile_name(text), "/+ "));
    return 0;
}
