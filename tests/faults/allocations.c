/*
 * Makes one allocation fail in a program that this is linked into. The environment says which:
 *
 *   FAIL_ALLOCATION=N   the Nth, from 1
 *   FAIL_COUNTING=all   count every allocation. Otherwise only the first from each place counts,
 * where a place is the few innermost functions on the stack FAIL_MARK=FILE      made when the
 * allocation fails, so that a test sees when N is past the last
 *
 * They are taken out of the environment, so the program's children are spared.
 */
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/faults/wrap.h"

enum {
    /*
     * Enough to see past this file, and past helpers such as wire_put_u32, buffer_append and
     * buffer_reserve.
     */
    FRAMES_PER_PLACE = 6,
    PLACES_MAX = 4096,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned long remaining; /* until the failure; 0 if there is none to come */
static bool counts_all;
static const char *mark;
static void *places[PLACES_MAX][FRAMES_PER_PLACE];
static size_t place_count;

static const char *take_variable(const char *name)
{
    const char *value = getenv(name);

    if (unsetenv(name) < 0)
        abort();
    return value ? value : "";
}

__attribute__((constructor)) static void read_settings(void)
{
    remaining = strtoul(take_variable("FAIL_ALLOCATION"), NULL, 10);
    counts_all = strcmp(take_variable("FAIL_COUNTING"), "all") == 0;
    mark = take_variable("FAIL_MARK");
}

static bool is_new_place(void)
{
    void *place[FRAMES_PER_PLACE] = {0};

    backtrace(place, FRAMES_PER_PLACE);
    for (size_t i = 0; i < place_count; i++)
        if (memcmp(places[i], place, sizeof place) == 0)
            return false;
    if (place_count == PLACES_MAX)
        abort();
    memcpy(places[place_count++], place, sizeof place);
    return true;
}

/* The mark holds the stack, for addr2line. */
static void leave_mark(void)
{
    void *stack[16];
    int fd = open(mark, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);

    if (fd < 0)
        abort();
    backtrace_symbols_fd(stack, backtrace(stack, sizeof stack / sizeof *stack), fd);
    close(fd);
}

static bool fails_now(void)
{
    pthread_mutex_lock(&lock);
    bool fails = remaining > 0 && (counts_all || is_new_place()) && --remaining == 0;
    pthread_mutex_unlock(&lock);

    if (fails) {
        leave_mark();
        errno = ENOMEM;
    }
    return fails;
}

WRAP(void *, malloc, size_t size)
{
    return fails_now() ? NULL : REAL(malloc)(size);
}

WRAP(void *, calloc, size_t count, size_t size)
{
    return fails_now() ? NULL : REAL(calloc)(count, size);
}

WRAP(void *, realloc, void *old, size_t size)
{
    return fails_now() ? NULL : REAL(realloc)(old, size);
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size)
{
    return fails_now() ? NULL : REAL(aligned_alloc)(alignment, size);
}

WRAP(char *, strdup, const char *text)
{
    return fails_now() ? NULL : REAL(strdup)(text);
}

WRAP(char *, strndup, const char *text, size_t length)
{
    return fails_now() ? NULL : REAL(strndup)(text, length);
}

WRAP(void *, mmap64, void *address, size_t length, int protection, int flags, int fd,
     off64_t offset)
{
    return fails_now() ? MAP_FAILED : REAL(mmap64)(address, length, protection, flags, fd, offset);
}
