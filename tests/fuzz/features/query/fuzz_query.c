/* The text is read as a Query's spec, and is also given as the reason for a failure. */
#include "features/query/answer.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, strnlen((const char *)data, size));
    AUTO_JSON *patch = query_failure_patch("uid", text);
    if (!patch)
        abort();
    struct error err;
    AUTO_JSON *object = json_read(text, strlen(text), NULL, &err);
    struct query_spec spec;
    /* The pod's name becomes a part of a path that control reads with its own rights. */
    if (query_spec_read(&spec, object, &err) == 0 && spec.command == QUERY_WHY &&
        (strpbrk(spec.pod, "/?%#") || *spec.pod == '.' || !*spec.pod))
        abort();
    return 0;
}
