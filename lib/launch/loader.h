/*
 * The lines that the launcher and a loader (loader/loader.c) exchange.
 *
 * A host without an agent is sent the loader, a small program. The loaders that want the same
 * agent form a chain in the order in which they log in, and the agent flows along it, so that the
 * launcher sends it only once. A loader that cannot get the agent from the one before it says
 * BOOT_SEND, as the bootstrap would. Loaders do not check the bytes, because the bootstrap does.
 */
#pragma once

#include "launch/bootstrap.h"

/*
 * The launcher answers this with the agent's size, the lowest and highest port, and any
 * --interface.
 */
#define LOADER_HELLO BOOT_MARK "loader"

/*
 * The loader's contact follows these words: a token, and then pairs of an address and a port. The
 * launcher answers 1 if another loader may still come, else 0, and then gives the contact of the
 * previous loader, if there is one.
 */
#define LOADER_CONTACT BOOT_MARK "contact "

enum {
    LOADER_LINE_MAX = 1024
};
