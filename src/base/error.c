#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

void error_write(struct error *err, const char *format, ...)
{
    struct error fresh;
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.text, sizeof fresh.text, format, args);
    va_end(args);
    text_make_printable(fresh.text);
    *err = fresh;
}

void error_prepend(struct error *err, const char *format, ...)
{
    char context[sizeof err->text];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    error_write(err, "%s: %s", context, err->text);
}
