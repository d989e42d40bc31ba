/* The names under which resizing and reclaiming store things. Users' manifests rely on them. */
#pragma once

#define RESIZE_FEATURE "resize"

#define POD_RESIZE "kerf.io/resize"
#define POD_RESIZE_STATUS "kerf.io/resize-status"
#define POD_RECLAIM_NOTICE "kerf.io/reclaim-notice"

#define NAMESPACE_RECLAIM "kerf.io/reclaim"
#define NAMESPACE_RECLAIM_AFTER "kerf.io/reclaim-after"
#define NAMESPACE_RECLAIM_GRACE "kerf.io/reclaim-grace"

/* The `result` in a pod's status. */
#define RESULT_PENDING "pending"
#define RESULT_DONE "done"
#define RESULT_REFUSED "refused"
