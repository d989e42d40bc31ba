#include "log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

static _Atomic int threshold = LOG_ERROR;

void log_set_level(int level)
{
    threshold = level;
}

void log_at(enum log_level level, const char *format, ...)
{
    if ((int)level > threshold)
        return;
    char message[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "kerf-limit: %s\n", message);
}
