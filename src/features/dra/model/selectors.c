#include "features/dra/model/selectors.h"

void device_selectors_read(struct device_selectors *selectors, const json_t *list)
{
    for_each_json (selector, list) {
        struct error err = {"it is not written in CEL"};
        const char *text = json_text_at(selector, "cel", "expression");
        struct cel_program *program = text ? cel_compile(text, &err) : NULL;
        if (!program) {
            selectors->fault = xprintf("selector %zu: %s", selectors->count + 1, err.text);
            return;
        }
        *APPEND(selectors->programs, selectors->count) = program;
    }
}

void device_selectors_done(struct device_selectors *selectors)
{
    for (size_t i = 0; i < selectors->count; i++)
        cel_free(selectors->programs[i]);
    free(selectors->programs);
    free(selectors->fault);
    *selectors = (struct device_selectors){0};
}

enum cel_result device_selectors_evaluate(const struct device_selectors *selectors,
                                          const struct cel_device *device, struct error *err)
{
    if (selectors->fault) {
        error_write(err, "%s", selectors->fault);
        return CEL_FAILED;
    }
    enum cel_result all = CEL_TRUE;
    for (size_t i = 0; i < selectors->count; i++) {
        enum cel_result next = cel_evaluate(selectors->programs[i], device, err);
        if (next == CEL_FAILED)
            error_prepend(err, "selector %zu", i + 1);
        if (next == CEL_FALSE || next == CEL_FAILED)
            return next;
        if (next == CEL_UNDECIDED)
            all = next;
    }
    return all;
}
