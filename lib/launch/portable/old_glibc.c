/*
 * What a new glibc's headers and the static libraries call, and glibc 2.17 lacks. It is linked into
 * the programs that must run there: see cmd/package/old-glibc. They are all for x86-64 or arm64,
 * where a function that ends in 64 is the same as the one that does not.
 */
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/kernel.h"

/*
 * The headers declare, rename or inline these names, and differently in each glibc. So the C names
 * here are others, and only the linker sees the real ones.
 */
#define OLD(result, name, ...) result old_##name(__VA_ARGS__) __asm__(#name)
#define NEW(result, name, ...)                                                           \
    __attribute__((visibility("hidden"))) result new_##name(__VA_ARGS__) __asm__(#name); \
    result new_##name(__VA_ARGS__)
#define ALIAS(name, original)            \
    __attribute__((visibility("hidden"), \
                   alias(#original))) __typeof__(new_##original) new_##name __asm__(#name)

enum {
#ifdef __x86_64__
    STAT_VERSION = 1,
#else
    STAT_VERSION = 0,
#endif
    MKNOD_VERSION = 0,
    ENTROPY_MAX = 256,
};

OLD(int, __fxstat, int version, int fd, struct stat *status);
OLD(int, __fxstatat, int version, int folder, const char *path, struct stat *status, int flags);
OLD(int, __xmknodat, int version, int folder, const char *path, mode_t mode, dev_t *device);
OLD(int, fcntl, int fd, int command, ...);
OLD(int, __isoc99_vsscanf, const char *text, const char *format, va_list arguments);
OLD(long, strtol, const char *text, char **end, int base);
OLD(unsigned long, strtoul, const char *text, char **end, int base);

NEW(int, fstat, int fd, struct stat *status)
{
    return old___fxstat(STAT_VERSION, fd, status);
}
ALIAS(fstat64, fstat);

NEW(int, fstatat, int folder, const char *path, struct stat *status, int flags)
{
    return old___fxstatat(STAT_VERSION, folder, path, status, flags);
}
ALIAS(fstatat64, fstatat);

NEW(int, stat, const char *path, struct stat *status)
{
    return new_fstatat(AT_FDCWD, path, status, 0);
}
ALIAS(stat64, stat);

NEW(int, lstat, const char *path, struct stat *status)
{
    return new_fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
ALIAS(lstat64, lstat);

NEW(int, mknodat, int folder, const char *path, mode_t mode, dev_t device)
{
    return old___xmknodat(MKNOD_VERSION, folder, path, mode, &device);
}

NEW(int, mknod, const char *path, mode_t mode, dev_t device)
{
    return new_mknodat(AT_FDCWD, path, mode, device);
}

/* As in glibc, the third argument is passed on as a pointer, whatever it is. */
NEW(int, fcntl64, int fd, int command, ...)
{
    va_list arguments;

    va_start(arguments, command);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    return old_fcntl(fd, command, argument);
}

NEW(int, getentropy, void *data, size_t length)
{
    return kernel_random(data, length) ? 0 : -1;
}

/* It has no way to report a failure, so glibc's also ends the program. */
NEW(void, arc4random_buf, void *data, size_t length)
{
    for (size_t done = 0; done < length; done += ENTROPY_MAX)
        if (!kernel_random((char *)data + done, MIN(length - done, ENTROPY_MAX)))
            abort();
}

/* C23's functions differ from the old ones only in that they also read binary numbers, as 0b101. */
NEW(long, __isoc23_strtol, const char *text, char **end, int base)
{
    return old_strtol(text, end, base);
}
ALIAS(__isoc23_strtoll, __isoc23_strtol);
ALIAS(__isoc23_strtoimax, __isoc23_strtol);

NEW(unsigned long, __isoc23_strtoul, const char *text, char **end, int base)
{
    return old_strtoul(text, end, base);
}
ALIAS(__isoc23_strtoull, __isoc23_strtoul);
ALIAS(__isoc23_strtoumax, __isoc23_strtoul);

NEW(int, __isoc23_sscanf, const char *text, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int count = old___isoc99_vsscanf(text, format, arguments);
    va_end(arguments);
    return count;
}

typedef void constructor(int count, char **arguments, char **environment);

OLD(void, _init, void);

/* The linker defines these. */
extern constructor *const first_constructor[] __asm__("__init_array_start");
extern constructor *const end_of_constructors[] __asm__("__init_array_end");

static void run_constructors(int count, char **arguments, char **environment)
{
    old__init();
    for (constructor *const *each = first_constructor; each != end_of_constructors; each++)
        (*each)(count, arguments, environment);
}

OLD(int, __real___libc_start_main, void *main_function, int count, char **arguments,
    constructor *start, void *finish, void *finish_libraries, void *stack_end);

/*
 * From glibc 2.34 on, a program passes no `start`, and leaves its constructors to the library. An
 * older library would skip them. Both call a `start` that is passed, and then nothing else.
 */
NEW(int, __wrap___libc_start_main, void *main_function, int count, char **arguments,
    constructor *start, void *finish, void *finish_libraries, void *stack_end)
{
    return old___real___libc_start_main(main_function, count, arguments,
                                        start ? start : run_constructors, finish, finish_libraries,
                                        stack_end);
}
