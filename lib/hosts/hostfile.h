/* Host files, in the forms that pdsh, MPI and PBS users keep. relaycp-hosts(5) has the rules. */
#pragma once

#include "hosts/hostlist.h"

/*
 * Adds the hosts in the file, or in standard input for "-". An error names the line. If the file
 * may have been meant otherwise than it was read, a string that says so is added to `warnings`.
 */
bool hostfile_read(const char *path, struct hostlist *list, struct buffer *warnings,
                   struct error *error);
