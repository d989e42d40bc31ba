/* The names under which usage is stored. */
#pragma once

#include "kube/lease.h"

/* A ConfigMap for each day. Its name ends in the day's number modulo USAGE_KEPT_DAYS. */
#define TOTALS_NAME "kerf-usage-%03d"
#define TOTALS_DAY_LABEL "kerf.io/usage-day" /* days since 1970, which a selector can compare */

/* A Lease for each node, with this label, and the report as an annotation of the same name. */
#define REPORT_PREFIX "kerf-usage-"
#define REPORT_KEY LEASE_REPORT_LABEL

/* In place of labels, or of a namespace, for which a day has no more room. */
#define OTHER_NAME "(other)"
