/* The GNU extensions that the loader uses and musl lacks. The build includes this first. */
#pragma once

#include <errno.h>
#include <string.h>
#include <unistd.h>

#ifndef __GLIBC__

/* GNU's function returns the text, and need not use the buffer. musl's texts are all constant. */
#define strerror_r(code, buffer, size) ((void)(buffer), strerror(code))

#define TEMP_FAILURE_RETRY(call)                 \
    __extension__({                              \
        long retried;                            \
        do                                       \
            retried = (call);                    \
        while (retried == -1 && errno == EINTR); \
        retried;                                 \
    })

#endif
