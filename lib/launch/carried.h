/* The agents that this program carries, among which the launcher picks one for each host. */
#pragma once

#include "base/wire.h"

/* Both are whole ELF files for one architecture. The loader runs wherever the program does. */
struct carried_agent {
    struct span program; /* Empty for this program itself. */
    struct span loader;
};

/* The table is in order of preference, and never empty. The build writes it: see cmd/package. */
extern const struct carried_agent carried_agents[];
extern const size_t carried_agent_count;
