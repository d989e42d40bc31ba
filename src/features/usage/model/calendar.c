#include "features/usage/model/calendar.h"

#include <time.h>

enum { DAY_SECONDS = 86400, USUAL_DAYS = 30 };

struct timestamp moment_text(int64_t ms)
{
    struct timestamp text = {0};
    struct tm parts;
    time_t seconds = ms / 1000;
    if (gmtime_r(&seconds, &parts))
        strftime(text.text, sizeof text.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return text;
}

struct timestamp day_text(int32_t day)
{
    struct timestamp text = moment_text((int64_t)day * DAY_SECONDS * 1000);
    text.text[strcspn(text.text, "T")] = '\0';
    return text;
}

static int read_day(const char *flag, const char *text, int32_t *ret, struct error *err)
{
    AUTO_FREE char *moment = xprintf("%.10sT00:00:00Z", text);
    int32_t day = (int32_t)(timestamp_parse(moment) / DAY_SECONDS);
    if (day <= 0 || !streq(day_text(day).text, text))
        return error_set(err, "%s: \"%.64s\" is not a day such as 2027-01-31", flag, text);
    *ret = day;
    return 0;
}

int day_range_read(const char *from, const char *to, int days, int32_t today, int kept,
                   struct day_range *ret, struct error *err)
{
    struct day_range range = {.last = today};
    if (days < 0 || days > kept)
        return error_set(err, "--days: must be between 1 and %d", kept);
    if (from && days)
        return error_set(err, "--from does not go with --days");
    if (to && read_day("--to", to, &range.last, err) < 0)
        return -1;
    range.first = range.last + 1 - (days ? days : USUAL_DAYS);
    if (from && read_day("--from", from, &range.first, err) < 0)
        return -1;
    if (range.first > range.last)
        return error_set(err, "--from: %s is after %s", from, day_text(range.last).text);
    int32_t oldest = today + 1 - kept;
    if (range.last < oldest || range.first > today)
        return error_set(err, "totals are kept only from %s to %s", day_text(oldest).text,
                         day_text(today).text);
    *ret =
        (struct day_range){(int32_t)max64(range.first, oldest), (int32_t)min64(range.last, today)};
    return 0;
}
