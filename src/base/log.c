#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "base/text.h"

static const char *const names[] = {"debug", "info", "warn", "error"};
static enum log_level least = LOG_INFO;

int log_set_level(const char *name, struct error *err)
{
    for (size_t i = 0; i < LENGTH(names); i++) {
        if (strcasecmp(name, names[i]) == 0) {
            least = (enum log_level)i;
            return 0;
        }
    }
    return error_set(err, "log level \"%.32s\" is not debug, info, warn or error", name);
}

void log_at(enum log_level level, const char *format, ...)
{
    if (level < least)
        return;
    char line[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    text_make_printable(line);
    fprintf(stderr, "%s %-5s %s\n", timestamp_now().text, names[level], line);
}
