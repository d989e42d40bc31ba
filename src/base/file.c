#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static int fail(struct error *err, const char *path, int cause)
{
    error_write(err, "%s: %s", path, strerror(cause));
    errno = cause;
    return -1;
}

int file_read(const char *path, size_t most, struct buf *out, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail(err, path, errno);
    char chunk[16384];
    size_t total = 0;
    ssize_t n;
    while ((n = read(fd, chunk, sizeof chunk)) > 0 && (total += (size_t)n) <= most)
        buf_add(out, chunk, (size_t)n);
    int cause = errno;
    close(fd);
    if (n < 0)
        return fail(err, path, cause);
    if (total <= most)
        return 0;
    error_write(err, "%s: larger than the limit of %zu bytes", path, most);
    errno = EFBIG;
    return -1;
}

static bool write_all(int fd, const char *bytes, size_t length)
{
    for (ssize_t n; length; bytes += n, length -= (size_t)n)
        if ((n = write(fd, bytes, length)) < 0)
            return false;
    return true;
}

int file_replace(const char *path, const void *bytes, size_t length, mode_t mode, struct error *err)
{
    AUTO_FREE char *temporary = xprintf("%s.XXXXXX", path);
    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return fail(err, path, errno);
    bool good = write_all(fd, bytes, length) && fchmod(fd, mode) == 0 && fdatasync(fd) == 0 &&
                rename(temporary, path) == 0;
    int cause = errno;
    close(fd);
    if (good)
        return 0;
    unlink(temporary);
    return fail(err, path, cause);
}

int file_write_attribute(const char *path, const char *text, struct error *err)
{
    int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC), result = 0;
    if (fd < 0 || write(fd, text, strlen(text)) < 0)
        result = fail(err, path, errno);
    if (fd >= 0)
        close(fd);
    return result;
}

int file_make_folder(const char *path, mode_t mode, struct error *err)
{
    if (file_exists(path))
        return 0;
    AUTO_FREE char *parent = path_folder(path);
    if (!streq(parent, path) && file_make_folder(parent, 0755, err) < 0)
        return -1;
    if ((mkdir(path, mode) < 0 && errno != EEXIST) || chmod(path, mode) < 0)
        return fail(err, path, errno);
    return 0;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                        UNUSED struct FTW *place)
{
    return remove(path);
}

int file_remove_tree(const char *path, struct error *err)
{
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) < 0 && errno != ENOENT)
        return fail(err, path, errno);
    return 0;
}

void file_list(const char *path, struct strings *out)
{
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);
    if (count < 0)
        return;
    for (int i = 0; i < count; i++) {
        if (entries[i]->d_name[0] != '.')
            strings_add(out, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

char *path_join(const char *head, const char *tail)
{
    size_t length = strlen(head);
    while (length && head[length - 1] == '/')
        length--;
    return xprintf("%.*s/%s", (int)length, head, tail + strspn(tail, "/"));
}

char *path_folder(const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    return xstrdup(dirname(copy));
}

char *path_resolve_in(const char *root, const char *path)
{
    enum { MOST_LINKS = 40 }; /* as in the kernel; a loop is left for the kernel to refuse */
    AUTO_FREE char *done = xstrdup("/"), *left = xstrdup(path);
    int links = 0;
    for (char *rest = left, *part; (part = strsep(&rest, "/"));) {
        if (!*part || streq(part, "."))
            continue;
        AUTO_FREE char *next = streq(part, "..") ? path_folder(done) : path_join(done, part);
        AUTO_FREE char *seen = path_join(root, next);
        char target[PATH_MAX] = "";
        if (links == MOST_LINKS || readlink(seen, target, sizeof target - 1) <= 0) {
            set_string(&done, next);
            continue;
        }
        links++;
        if (*target == '/')
            set_string(&done, "/");
        rest = xprintf("%s/%s", target, text_or(rest, ""));
        free(left);
        left = rest;
    }
    return MOVE(done);
}

char *file_find_in(const char *root, const char *path)
{
    AUTO_FREE char *within = path_resolve_in(root, path), *seen = path_join(root, within);
    if (!file_exists(seen))
        return NULL;
    return MOVE(seen);
}
