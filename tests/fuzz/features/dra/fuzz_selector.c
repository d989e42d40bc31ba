#include "features/dra/cel/cel.h"
#include "fuzz.h"

/* A name's first letter gives its type. With `hides`, a name of two letters or more is unknown. */
static struct cel_value look_up(const void *hides, UNUSED const char *domain, const char *name)
{
    static const struct cel_value values[] = {
        {CEL_BOOL, 1, NULL},           {CEL_INT, INT64_MIN, NULL},      {CEL_STRING, 0, "Tesla T4"},
        {CEL_VERSION, 0, "7.5.0-a.1"}, {CEL_QUANTITY, INT64_MAX, NULL}, {CEL_ABSENT, 0, NULL},
    };
    if (*(const bool *)hides && strlen(name) > 1)
        return (struct cel_value){CEL_UNKNOWN, 0, NULL};
    static const char letters[] = "bisvq";
    return values[strchrnul(letters, *name) - letters];
}

static enum cel_result evaluate(const struct cel_program *program, bool hides)
{
    struct error err = {""};
    enum cel_result result =
        cel_evaluate(program, &(struct cel_device){"d", look_up, look_up, &hides}, &err);
    assert((result == CEL_FAILED) == (strstr(err.text, "column") != NULL));
    return result;
}

/* What is decided while values are unknown stays so when they are known. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    struct error err = {""};
    struct cel_program *program = cel_compile(text, &err);
    assert(!program == (*err.text != '\0'));
    if (!program)
        return 0;
    enum cel_result partial = evaluate(program, true), full = evaluate(program, false);
    assert(full != CEL_UNDECIDED);
    assert(partial == full || partial == CEL_UNDECIDED);
    cel_free(program);
    return 0;
}
