/* Stands in for libdl.so.2 at link time only; it is never loaded.
 *
 * Linked against a recent glibc, these names would be bound to libc.so.6 and version 2.34, and the
 * limiter would not load in older images. Linked against this, they carry no version, and each
 * image supplies them from wherever it keeps them.
 */
#define STUB(name)   \
    void name(void); \
    void name(void)  \
    {                \
    }

STUB(dlopen)
STUB(dlerror)
STUB(dlvsym)
