#include "features/dra/model/classes.h"

#include "base/hash.h"
#include "features/dra/model/names.h"
#include "features/dra/model/opaque.h"

static struct cel_value anything(UNUSED const void *arg, UNUSED const char *domain,
                                 UNUSED const char *name)
{
    return (struct cel_value){.type = CEL_UNKNOWN};
}

static struct cel_value of_other_driver(UNUSED const void *arg, const char *domain,
                                        UNUSED const char *name)
{
    if (streq(domain, DRA_DRIVER) || streq(domain, HAMI_DRIVER))
        return (struct cel_value){.type = CEL_ABSENT};
    return (struct cel_value){.type = CEL_UNKNOWN};
}

static struct cel_value of_own_driver(const void *arg, const char *domain, const char *name)
{
    if (streq(domain, DRA_DRIVER) || streq(domain, HAMI_DRIVER) || streq(domain, STANDARD_DOMAIN))
        return anything(arg, domain, name);
    return (struct cel_value){.type = CEL_ABSENT};
}

static bool may_select_driver(const struct device_class *device_class, const char *driver)
{
    struct cel_device device = {driver, of_own_driver, of_own_driver, NULL};
    if (!streq(driver, DRA_DRIVER) && !streq(driver, HAMI_DRIVER))
        device.attribute = device.capacity = of_other_driver;
    struct error ignored;
    return may_be_true(device_selectors_evaluate(&device_class->selectors, &device, &ignored));
}

static bool is_well_known(const char *name)
{
    return streq(name, DRA_DRIVER) || streq(name, MIG_CLASS) || streq(name, HAMI_DRIVER);
}

/* Selectors that kerf cannot compile are most likely another driver's, unless they name its own. */
static bool names_own_driver(const json_t *selectors)
{
    for_each_json (selector, selectors) {
        const char *text = text_or(json_text_at(selector, "cel", "expression"), "");
        if (strstr(text, DRA_DRIVER) || strstr(text, HAMI_DRIVER))
            return true;
    }
    return false;
}

static void read_class(struct device_class *device_class, const json_t *spec)
{
    struct error err;
    device_selectors_read(&device_class->selectors, json_at(spec, "selectors"));
    if (opaque_check(json_at(spec, "config"), NULL, &err) < 0)
        device_class->fault = xstrdup(err.text);
    if (device_class->selectors.fault) {
        set_string(&device_class->fault, device_class->selectors.fault);
        device_class->is_kerfs = names_own_driver(json_at(spec, "selectors"));
        return;
    }
    bool for_nvidia = may_select_driver(device_class, DRA_DRIVER);
    bool for_hami = may_select_driver(device_class, HAMI_DRIVER);
    device_class->is_kerfs =
        (for_nvidia || for_hami) && !may_select_driver(device_class, "other.invalid");
    device_class->may_be_kerfs = for_nvidia;
    device_class->as_hami = for_hami && (!for_nvidia || streq(device_class->name, HAMI_DRIVER));
}

static void drop_class(struct device_classes *classes, struct device_class *device_class)
{
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): only the head has no predecessor
    HASH_DEL(classes->by_name, device_class);
    device_selectors_done(&device_class->selectors);
    free(device_class->fault);
    free(device_class->name);
    free(device_class);
}

const struct device_class *device_classes_find(const struct device_classes *classes,
                                               const char *name)
{
    struct device_class *found;
    HASH_FIND_STR(classes->by_name, name, found);
    return found;
}

void device_classes_put(struct device_classes *classes, const char *name, const json_t *object)
{
    struct device_class *device_class = (struct device_class *)device_classes_find(classes, name);
    classes->changes++;
    if (device_class)
        drop_class(classes, device_class);
    if (!object)
        return;
    device_class = NEW(device_class);
    device_class->name = xstrdup(name);
    read_class(device_class, json_at(object, "spec"));
    HASH_ADD_KEYPTR(hh, classes->by_name, device_class->name, strlen(name), device_class);
}

void device_classes_done(struct device_classes *classes)
{
    struct device_class *device_class, *next;
    HASH_ITER (hh, classes->by_name, device_class, next)
        drop_class(classes, device_class);
}

/* A slice is given whole, so amounts only say how much it must have. */
static enum cel_result has_amounts(const json_t *capacity, const struct cel_device *device)
{
    enum cel_result all = CEL_TRUE;
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)capacity, name, value) {
        struct cel_value has = device->capacity(device->arg, DRA_DRIVER, name);
        struct error ignored;
        int64_t wanted;
        if (has.type == CEL_UNKNOWN)
            all = CEL_UNDECIDED;
        else if (has.type != CEL_QUANTITY ||
                 capacity_read_amount(value, 1, &wanted, &ignored) < 0 || has.number < wanted)
            return CEL_FALSE;
    }
    return all;
}

enum cel_result option_evaluate(const struct claim_option *option, struct dra_device device,
                                struct error *err)
{
    const struct device_class *device_class = option->match.device_class;
    device.as_hami = option->match.as_hami && !device.is_mig;
    struct cel_device seen = dra_device_for_cel(&device);
    enum cel_result results[3] = {device_selectors_evaluate(&device_class->selectors, &seen, err)};
    if (results[0] == CEL_FAILED)
        error_prepend(err, "its class %s", device_class->name);
    if (!may_be_true(results[0]))
        return results[0];
    results[1] = device_selectors_evaluate(&option->selectors, &seen, err);
    if (!may_be_true(results[1]))
        return results[1];
    results[2] = device.is_mig ? has_amounts(option->capacity, &seen) : CEL_TRUE;
    for (size_t i = LENGTH(results); i-- > 0;)
        if (results[i] != CEL_TRUE)
            return results[i];
    return CEL_TRUE;
}

/* Evaluates the option on a card and on a MIG slice of which nothing more is known. */
static void match_any_device(struct option_match *match, const struct claim_option *option)
{
    struct error of_card, of_mig, of_amounts;
    struct dra_device any = {.reads_identity = &match->reads_identity};
    enum cel_result card = option_evaluate(option, any, &of_card);
    any.is_mig = true;
    enum cel_result mig = match->as_hami ? CEL_FALSE : option_evaluate(option, any, &of_mig);
    bool has_amounts =
        capacity_read_share(option->capacity, match->as_hami, &match->amounts, &of_amounts) == 0;
    match->takes_any_card = card == CEL_TRUE;
    match->may_be_card = may_be_true(card) && has_amounts;
    match->may_be_mig = may_be_true(mig) && option->count != COUNT_ALL && !option->admin_access;
    if (match->may_be_card || match->may_be_mig)
        return;
    if (may_be_true(card))
        match->why_none = xstrdup(of_amounts.text);
    else if (may_be_true(mig))
        match->fault = xstrdup("MIG slices are cut on demand, so kerf gives neither All of them "
                               "nor adminAccess to them");
    else if (card == CEL_FAILED || mig == CEL_FAILED)
        match->fault = xstrdup(card == CEL_FAILED ? of_card.text : of_mig.text);
    else
        match->why_none = xprintf("with the class %s it selects neither a card nor a MIG slice, "
                                  "and kerf has no other devices",
                                  option->class_name);
}

const struct option_match *option_match(const struct device_classes *classes,
                                        const struct claim_option *option)
{
    struct option_match *match = (struct option_match *)&option->match; /* it is a cache */
    if (match->edition == classes->changes + 1)
        return match;
    free(match->fault);
    free(match->why_none);
    const struct device_class *device_class = device_classes_find(classes, option->class_name);
    *match = (struct option_match){classes->changes + 1, device_class, .owner = OWNER_KERF};
    if (!device_class) {
        match->fault = xprintf("there is no DeviceClass %s", option->class_name);
        if (!is_well_known(option->class_name))
            match->owner = OWNER_UNKNOWN;
    } else if (!device_class->is_kerfs) {
        match->owner = device_class->may_be_kerfs ? OWNER_OTHER | OWNER_ANY : OWNER_OTHER;
    } else if (device_class->fault) {
        match->fault = xprintf("its class %s: %s", device_class->name, device_class->fault);
    } else {
        match->as_hami = device_class->as_hami;
        match_any_device(match, option);
    }
    return match;
}

unsigned claim_spec_owners(const struct device_classes *classes, const struct claim_spec *spec)
{
    unsigned owners = 0;
    for (size_t r = 0; r < spec->n_requests; r++)
        for (size_t o = 0; o < spec->requests[r].n_options; o++)
            owners |= option_match(classes, &spec->requests[r].options[o])->owner;
    /* A claim that asks for nothing must still be allocated, and kube-scheduler does that. */
    return owners ? owners : OWNER_OTHER;
}

bool option_selects_card(const struct claim_option *option, const struct dra_facts *facts,
                         const struct device *card)
{
    struct option_match *match = (struct option_match *)&option->match;
    struct error ignored;
    if (match->takes_any_card)
        return true;
    if (match->reads_identity)
        return option_evaluate(option, dra_device_of_card(facts, card), &ignored) == CEL_TRUE;
    uint64_t model = HASH_ALL(hash_text(0, card->type), card->traits, card->memory, card->reserved);
    struct model_result *known = &match->results[model % REMEMBERED_MODELS];
    if (known->model != model)
        *known = (struct model_result){
            model, option_evaluate(option, dra_device_of_card(facts, card), &ignored) == CEL_TRUE};
    return known->is_selected;
}
