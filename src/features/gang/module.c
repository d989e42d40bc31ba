#include "core/module.h"

const struct module gang_module = {.name = "gang", .feature = "gangs"};
