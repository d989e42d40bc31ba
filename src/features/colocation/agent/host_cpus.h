/* Reads what a NodeResourceTopology says of the host, from /proc and /sys. Any call can block. */
#pragma once

#include "features/colocation/model/topology.h"

/* A zeroed struct is empty. */
struct host_cpus {
    struct cpu_info info;
    json_t *zones; /* the NUMA nodes that have CPUs, in their stored form */
};

/* What cannot be read is left out. The model is then "unknown", as with Koordinator's agent. */
void host_cpus_read(struct host_cpus *cpus, const char *host_root);
void host_cpus_done(struct host_cpus *cpus);

/* The parsers. The caller frees the model; the bytes are -1 if the text has none. */
char *host_cpus_parse_model(const char *cpuinfo);
int64_t host_cpus_parse_memory(const char *meminfo);
