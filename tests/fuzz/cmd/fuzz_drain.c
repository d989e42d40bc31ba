/* The text is read as the operand of `kerf drain`, as an old cordon, and as the kind of an owner.
 */
#include "cmd/drain/plan.h"
#include "fuzz.h"
#include "inspect/owners.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, strnlen((const char *)data, size));
    AUTO(drain_target) target = {0};
    struct error err;
    if (drain_target_parse(&target, text, &err) == 0 && strpbrk(target.node, "/?:"))
        abort();
    owner_kind_named(text);

    AUTO_JSON *cards = json_pack("[{ss}]", "id", "GPU-a");
    AUTO_FREE char *with = cordon_annotation(text, cards, true);
    AUTO_FREE char *undone = cordon_annotation(with, cards, false);
    AUTO_FREE char *without = cordon_annotation(text, cards, false);
    if (!streq(undone, without))
        abort();
    return 0;
}
