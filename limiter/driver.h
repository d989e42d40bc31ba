/* The way to NVIDIA's own functions, past our hooks. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "entries.h"
#include "nvidia/cuda.h"
#include "nvidia/nvml.h"

#define AS_ENTRY(name, ...) ENTRY_##name,
enum entry { HOOKS(AS_ENTRY) HELPERS(AS_ENTRY) N_ENTRIES };

/* The driver's function of that name. If it has none, a function that returns "not found". */
#define REAL(name) ((__typeof__(&(name)))driver_function(ENTRY_##name))

const char *driver_name(enum entry entry);

/* NULL if the driver lacks the function. Without `load`, also if the program has not loaded it. */
void *driver_find(enum entry entry, bool load);

extern _Atomic(void *) driver_functions[N_ENTRIES];
void *driver_resolve(enum entry entry);

static inline void *driver_function(enum entry entry)
{
    void *function = atomic_load_explicit(&driver_functions[entry], memory_order_acquire);
    return function ? function : driver_resolve(entry);
}

/* The C library's dlsym. */
typedef void *dlsym_function(void *handle, const char *name);
dlsym_function *driver_dlsym(void);

/* What a _ptsz function means by `stream`, in terms that the plain functions understand. */
static inline CUstream per_thread(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD; // NOLINT(performance-no-int-to-ptr)
}

/* The context's device, or -1. */
CUdevice driver_context_device(CUcontext context);

/* Finds the stream's context, and returns its device or -1. */
CUdevice driver_stream_device(CUstream stream, CUcontext *context);

/* True unless work given to the stream is certain to run rather than be captured. */
bool driver_may_capture(CUstream stream);

/* Waits for the stream's work, without disturbing a capture on another. */
void driver_wait_for(CUstream stream);

/* Until the end of the scope, our own calls neither fail nor ruin a capture on another stream. */
#define RELAX_CAPTURE()                                                                         \
    __attribute__((cleanup(driver_restore_capture), unused)) CUstreamCaptureMode capture_mode = \
        driver_relax_capture()
CUstreamCaptureMode driver_relax_capture(void);
void driver_restore_capture(CUstreamCaptureMode *mode);
