#include "cmd/ui/host.h"

#include <arpa/inet.h>
#include <strings.h>

char *host_without_port(const char *header)
{
    if (!header)
        return NULL;
    const char *start = header, *end = header + strcspn(header, ":"), *rest = end;
    if (*header == '[') {
        start++;
        end = strchr(header, ']');
        if (!end)
            return NULL;
        rest = end + 1;
    }
    int64_t port;
    bool has_port = *rest == ':' && text_to_int(rest + 1, 1, 65535, &port);
    if (end == start || (*rest && !has_port))
        return NULL;
    return xstrndup(start, (size_t)(end - start));
}

/* An IPv4 address is mapped into IPv6, as a socket that serves both reports it. */
static bool read_address(const char *text, struct in6_addr *ret)
{
    AUTO_FREE char *mapped = xprintf("::ffff:%s", text);
    if (strchr(text, ':'))
        return inet_pton(AF_INET6, text, ret) == 1;
    return strchr(text, '.') && inet_pton(AF_INET6, mapped, ret) == 1;
}

bool address_is_loopback(const char *address)
{
    struct in6_addr read;
    if (!read_address(address, &read))
        return false;
    return IN6_IS_ADDR_LOOPBACK(&read) || (IN6_IS_ADDR_V4MAPPED(&read) && read.s6_addr[12] == 127);
}

bool host_is_own(const char *header, const char *address, const struct strings *names)
{
    AUTO_FREE char *host = host_without_port(header);
    if (!host)
        return false;
    for (size_t i = 0; i < names->count; i++)
        if (strcasecmp(host, names->items[i]) == 0)
            return true;
    if (strcasecmp(host, "localhost") == 0)
        return address_is_loopback(address);
    struct in6_addr named, own;
    return read_address(host, &named) && read_address(address, &own) &&
           IN6_ARE_ADDR_EQUAL(&named, &own);
}
