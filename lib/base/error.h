/*
 * The one error convention. A function that can fail returns false or NULL and fills the
 * `struct error` that is its last argument. The place that fails records the cause; callers put
 * their context in front. The text is raw: whoever prints it escapes it.
 */
#pragma once

#include <stdbool.h>

#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

enum {
    ERROR_TEXT_MAX = 768
};

struct error {
    int code;                  /* The errno behind the error, or 0. */
    char text[ERROR_TEXT_MAX]; /* One line. If it is too long, it loses its middle. */
};

/* Records a new error, in place of any earlier one. */
PRINTF_LIKE(2) void error_set(struct error *error, const char *format, ...);

/* Records a new error, followed by ": " and the description of errno. */
PRINTF_LIKE(2) void error_set_errno(struct error *error, const char *format, ...);

/* Puts context and ": " in front of a recorded error. */
PRINTF_LIKE(2) void error_prefix(struct error *error, const char *format, ...);

/* Puts "; " and advice after a recorded error. */
PRINTF_LIKE(2) void error_advise(struct error *error, const char *format, ...);

/* Returns the description of an errno value, as a string that lasts. Any thread may call it. */
const char *error_describe(int code);

/* Each of these records an error and is false, as in `return FAIL(error, "no hosts")`. */
#define FAIL(error, ...) (error_set(error, __VA_ARGS__), false)
#define FAIL_ERRNO(error, ...) (error_set_errno(error, __VA_ARGS__), false)
#define FAIL_WITHIN(error, ...) (error_prefix(error, __VA_ARGS__), false)
#define FAIL_MEMORY(error) FAIL(error, "out of memory")
