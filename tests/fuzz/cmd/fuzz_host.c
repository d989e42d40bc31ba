#include <strings.h>

#include "cmd/ui/host.h"
#include "fuzz.h"

/* A Host header. One that is taken for loopback's has no name in it but "localhost". */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *header = xstrndup((const char *)data, strnlen((const char *)data, size));
    AUTO_FREE char *host = host_without_port(header);
    if (host_is_own(header, "127.0.0.1", &(struct strings){0}))
        assert(host && (strcasecmp(host, "localhost") == 0 || address_is_loopback(host)));
    return 0;
}
