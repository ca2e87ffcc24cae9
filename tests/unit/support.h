/* cmocka, and what the unit tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "tests/unit/dice.h"

/* For every call in a test that takes one. */
extern struct error failure;

#define assert_ok(call) check_ok((call), #call, __FILE__, __LINE__)
#define assert_fails_with(call, part) check_fails_with((call), part, __FILE__, __LINE__)

void check_ok(bool ok, const char *call, const char *file, int line);
void check_fails_with(bool ok, const char *part, const char *file, int line);

void fill_randomly(struct dice *dice, void *data, size_t length);
