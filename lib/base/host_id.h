/* The type that names a host in every layer. */
#pragma once

#include <stdint.h>

/*
 * The number by which the hosts of a job know each other, from its start to its end. In the command
 * the launcher is 0, and the hosts follow in the order of their list. In the library it is the
 * rank.
 */
typedef uint32_t host_id;

#define LAUNCHER_HOST ((host_id)0)
#define NO_HOST ((host_id)UINT32_MAX)
