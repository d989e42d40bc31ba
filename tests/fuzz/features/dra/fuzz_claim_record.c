#include "features/dra/agent/node_devices.h"
#include "features/dra/agent/record.h"
#include "fuzz.h"

/* The record of a prepared claim, and a driver's version. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    free(semantic_version(text));

    struct error err;
    struct prepared_claim *claim = claim_record_decode((const char *)data, size, &err);
    if (!claim)
        return 0;
    AUTO_FREE char *first = claim_record_encode(claim);
    struct prepared_claim *again = claim_record_decode(first, strlen(first), &err);
    assert(again && again->n_devices == claim->n_devices);
    AUTO_FREE char *second = claim_record_encode(again);
    assert(streq(first, second));
    prepared_claim_free(claim);
    prepared_claim_free(again);
    return 0;
}
