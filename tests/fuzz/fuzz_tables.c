#include "simulate/tables.h"
#include "simulation.h"

/* The input is the table of nodes, a form feed, and the table of pods. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *cut = memchr(data, '\f', size);
    size_t first = cut ? (size_t)(cut - data) : size;
    AUTO(buf) nodes = {0};
    AUTO(buf) pods = {0};
    AUTO(workload) workload = {0};
    struct error err;
    buf_add(&nodes, data, first);
    if (cut)
        buf_add(&pods, cut + 1, size - first - 1);
    if (tables_read_nodes(&workload, "nodes", &nodes, &err) == 0 &&
        tables_read_pods(&workload, "pods", &pods, &err) == 0)
        fuzz_simulation(&workload, &(struct strings){0});
    return 0;
}
