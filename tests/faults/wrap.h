/*
 * Lets a test stand between the product and a function that it calls, with no switch in the
 * product. tests.mk gives the linker --wrap for each WRAP that it finds at the start of a line.
 * That redirects only the calls from other files than the one that defines the function.
 */
#pragma once

/*
 * Begins the definition of what is called in place of `name`, whose declaration must be in scope.
 * The compiler checks the result and the parameters against that.
 */
#define WRAP(result, name, ...)                    \
    __typeof__(name) __real_##name, __wrap_##name; \
    result __wrap_##name(__VA_ARGS__)

/* The function itself. */
#define REAL(name) __real_##name
