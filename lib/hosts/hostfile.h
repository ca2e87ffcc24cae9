/* Host files, in the forms that pdsh, MPI and PBS users keep. relaycp(1) has the rules. */
#pragma once

#include "hosts/hostlist.h"

/* Adds the hosts in the file, or in standard input for "-". An error names the line. */
bool hostfile_read(const char *path, struct hostlist *list, struct error *error);

/* The same for text in memory, which it cuts up. */
bool hostfile_parse(char *text, struct hostlist *list, struct error *error);
