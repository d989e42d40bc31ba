/*
 * Evaluates selectors for one device, and prints a line for each: "true", "false", or the error
 * after "failed: " or "refused: ".
 *
 * Its input is a JSON object with `driver`, `expressions`, and a `device` as a ResourceSlice lists
 * it, each of whose names has its domain.
 */
#include <stdio.h>

#include "base/json.h"
#include "base/quantity.h"
#include "features/dra/cel/cel.h"

static const json_t *find(const json_t *device, const char *map, const char *domain,
                          const char *name)
{
    AUTO_FREE char *key = xprintf("%s/%s", domain, name);
    return json_at(device, map, key);
}

static struct cel_value attribute(const void *device, const char *domain, const char *name)
{
    const json_t *value = find(device, "attributes", domain, name);
    if (json_at(value, "bool"))
        return (struct cel_value){CEL_BOOL, json_is_true(json_at(value, "bool")), NULL};
    if (json_at(value, "int"))
        return (struct cel_value){CEL_INT, json_int_at(value, "int"), NULL};
    if (json_at(value, "string"))
        return (struct cel_value){CEL_STRING, 0, json_text_at(value, "string")};
    if (json_at(value, "version"))
        return (struct cel_value){CEL_VERSION, 0, json_text_at(value, "version")};
    return (struct cel_value){CEL_ABSENT, 0, NULL};
}

static struct cel_value capacity(const void *device, const char *domain, const char *name)
{
    const char *text = json_text_at(find(device, "capacity", domain, name), "value");
    struct cel_value value = {CEL_QUANTITY, 0, NULL};
    struct error err;
    if (!text || quantity_parse_whole(text, 0, INT64_MAX, &value.number, &err) < 0)
        value.type = CEL_ABSENT;
    return value;
}

static void print_result(const char *text, const struct cel_device *device)
{
    struct error err;
    struct cel_program *program = cel_compile(text, &err);
    if (!program) {
        printf("refused: %s\n", err.text);
        return;
    }
    enum cel_result result = cel_evaluate(program, device, &err);
    if (result == CEL_FAILED)
        printf("failed: %s\n", err.text);
    else
        puts(result == CEL_TRUE ? "true" : "false");
    cel_free(program);
}

int main(void)
{
    json_error_t fault;
    AUTO_JSON *input = json_loadf(stdin, 0, &fault);
    if (!input) {
        fprintf(stderr, "evaluate-selectors: line %d: %s\n", fault.line, fault.text);
        return 1;
    }
    struct cel_device device = {json_text_at(input, "driver"), attribute, capacity,
                                json_at(input, "device")};
    for_each_json (expression, json_at(input, "expressions"))
        print_result(json_string_value(expression), &device);
    return 0;
}
