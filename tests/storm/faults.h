/* The faults. One is counted when it strikes: a trap that no request walks into is no fault. */
#pragma once

#include "replica/network.h"

/* Injects faults until the episode has none left. */
void faults_start(void);

/* When the last of them will have passed. */
int64_t faults_end_at(void);

/* Call it as a request leaves control. It may change the exchange, and kill or freeze control. */
void faults_meet_request(struct exchange *exchange);

/* NULL beyond the last. */
const char *fault_name(size_t type);
