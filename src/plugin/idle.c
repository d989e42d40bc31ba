#include "plugin/idle.h"

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"

/* A segment that cannot be written is the same as its file, so nothing is lost. */
static int release_object(struct dl_phdr_info *object, UNUSED size_t size, UNUSED void *arg)
{
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++) {
        uintptr_t start = (object->dlpi_addr + part->p_vaddr + page - 1) / page * page;
        uintptr_t end = (object->dlpi_addr + part->p_vaddr + part->p_filesz) / page * page;
        if (part->p_type == PT_LOAD && !(part->p_flags & PF_W) && end > start)
            madvise((void *)start, end - start, MADV_DONTNEED); // NOLINT(performance-no-int-to-ptr)
    }
    return 0;
}

void idle_release_pages(void)
{
    malloc_trim(0);
    dl_iterate_phdr(release_object, NULL);
}
