/*
 * What the launcher and a loader say to each other, a line at a time.
 *
 * A host without an agent is sent the loader, a program of a few KiB. The loaders form a chain in
 * the order of their coming, along which the agent flows. They check nothing: the bootstrap does.
 */
#pragma once

#include "launch/bootstrap.h"

/* Answered with the agent's size, the lowest and highest port, and any --interface. */
#define LOADER_HELLO BOOT_MARK "loader"

/*
 * Followed by its contact: a token, and addresses and ports. Answered with a 1 if another loader
 * may still come, else a 0, and with the contact of the one before, if there is one.
 */
#define LOADER_CONTACT BOOT_MARK "contact "

/* If it cannot get the agent there, it says BOOT_SEND as the bootstrap would. */

enum {
    LOADER_LINE_MAX = 1024
};

/* The program, which the build embeds. */
extern const char loader_image[];
extern const size_t loader_image_size;
