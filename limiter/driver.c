#include "driver.h"

#include <dlfcn.h>

#if defined(__x86_64__)
#define DLSYM_VERSION "GLIBC_2.2.5"
#elif defined(__aarch64__) || defined(__powerpc64__)
#define DLSYM_VERSION "GLIBC_2.17"
#else
#error "CUDA has no driver for this architecture"
#endif

#define AS_NAME(name, ...) #name,
static const char *const names[N_ENTRIES] = {HOOKS(AS_NAME) HELPERS(AS_NAME)};

/* No lock is taken here: a caller may be a constructor, which holds the loader's. */
_Atomic(void *) driver_functions[N_ENTRIES];

const char *driver_name(enum entry entry)
{
    return names[entry];
}

static bool in_nvml(enum entry entry)
{
    return names[entry][0] == 'n';
}

dlsym_function *driver_dlsym(void)
{
    static _Atomic(dlsym_function *) real;
    if (!real)
        real = (dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION);
    return real;
}

void *driver_find(enum entry entry, bool load)
{
    static _Atomic(void *) handles[2];
    _Atomic(void *) *handle = &handles[in_nvml(entry)];
    if (!*handle)
        *handle = dlopen(in_nvml(entry) ? "libnvidia-ml.so.1" : "libcuda.so.1",
                         RTLD_LAZY | (load ? 0 : RTLD_NOLOAD));
    void *function = *handle ? driver_dlsym()(*handle, names[entry]) : NULL;
    if (!function)
        dlerror(); /* The program must not find our failure there. */
    return function;
}

static CUresult cuda_missing(void)
{
    return CUDA_ERROR_NOT_FOUND;
}

static nvmlReturn_t nvml_missing(void)
{
    return NVML_ERROR_FUNCTION_NOT_FOUND;
}

void *driver_resolve(enum entry entry)
{
    void *function = driver_find(entry, true);
    if (!function)
        return in_nvml(entry) ? (void *)nvml_missing : (void *)cuda_missing;
    driver_functions[entry] = function;
    return function;
}

CUdevice driver_context_device(CUcontext context)
{
    CUcontext current = NULL;
    CUdevice device = -1;
    if (!context || REAL(cuCtxGetCurrent)(&current))
        return -1;
    bool foreign = context != current;
    if (foreign && REAL(cuCtxPushCurrent_v2)(context))
        return -1;
    CUresult result = REAL(cuCtxGetDevice)(&device);
    if (foreign)
        REAL(cuCtxPopCurrent_v2)(&current);
    return result ? -1 : device;
}

CUdevice driver_stream_device(CUstream stream, CUcontext *context)
{
    return REAL(cuStreamGetCtx)(stream, context) ? -1 : driver_context_device(*context);
}

bool driver_may_capture(CUstream stream)
{
    CUstreamCaptureStatus status;
    return REAL(cuStreamIsCapturing)(stream, &status) || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void driver_wait_for(CUstream stream)
{
    RELAX_CAPTURE();
    REAL(cuStreamSynchronize)(stream);
}

CUstreamCaptureMode driver_relax_capture(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    REAL(cuThreadExchangeStreamCaptureMode)(&mode);
    return mode;
}

void driver_restore_capture(CUstreamCaptureMode *mode)
{
    REAL(cuThreadExchangeStreamCaptureMode)(mode);
}
