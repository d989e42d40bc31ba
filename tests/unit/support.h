/* Builders for the unit tests. JSON is written with single quotes, which stand for double ones. */
#pragma once

// clang-format off
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
// clang-format on

#include "model/ledger.h"

#define TEST(name) static void name(UNUSED void **state)
#define RUN_TESTS(...)                                    \
    int main(void)                                        \
    {                                                     \
        const struct CMUnitTest tests[] = {__VA_ARGS__};  \
        return cmocka_run_group_tests(tests, NULL, NULL); \
    }
#define T(name) cmocka_unit_test(name)

#define assert_contains(text, part)                      \
    do {                                                 \
        if (!strstr(text, part))                         \
            fail_msg("\"%s\" lacks \"%s\"", text, part); \
    } while (0)

/* A container, for a pod's spec. */
#define SHARE(name, count, memory, cores)                                 \
    "{'name':'" name "','resources':{'limits':{'nvidia.com/gpu':'" #count \
    "','nvidia.com/gpumem':'" #memory "','nvidia.com/gpucores':'" #cores "'}}}"

/* The defaults, but with HAMi's policies. A test that changes them must put them back. */
struct settings *test_settings(void);

json_t *test_json(const char *format, ...) PRINTF(1, 2);

/* A pod in the namespace "ns" whose UID is its name. The arguments are the insides of objects. */
struct pod *test_pod(const char *name, const char *annotations, const char *spec);

/* Puts a served node. `cards` is a colon list: "GPU-a,10,16384,100,NVIDIA T4,0,true:". */
struct node *test_node(struct ledger *ledger, const char *name, const char *cards);

/* Puts a running pod with one container on one card. */
struct entry *test_running(struct ledger *ledger, const char *name, const char *node,
                           const char *uuid, int memory, int cores);

/* A number below `bound`, from a generator that gives the same run for the same seed. */
unsigned test_random(uint64_t *seed, unsigned bound);
