/* The launcher's own resource limits, which grow with the number of hosts. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Each raises the soft limit, or fails with the number that is needed. Tasks include threads. */
bool limits_raise_files(size_t hosts, size_t files_per_host, struct error *error);
bool limits_raise_tasks(size_t hosts, size_t tasks_per_host, size_t workers, struct error *error);
