/* For tests that run servers on the loop. */
#pragma once

#include <netinet/in.h>
#include <unistd.h>

#include "net/loop.h"
#include "support.h"

/* Turns the loop until the condition holds. */
#define RUN_UNTIL(condition)                                            \
    for (int64_t deadline = now_ms() + 20000; !(condition); run_for(2)) \
    assert_true(now_ms() < deadline)

static inline void run_for(int ms)
{
    event_base_loopexit(loop_base(), &(struct timeval){0, ms * 1000L});
    event_base_dispatch(loop_base());
}

/* "127.0.0.1:PORT" with a port that is free. The caller frees it. */
static inline char *free_address(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, length), 0);
    getsockname(fd, (struct sockaddr *)&address, &length);
    close(fd);
    return xprintf("127.0.0.1:%d", ntohs(address.sin_port));
}
