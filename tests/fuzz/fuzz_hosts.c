/* A host that is accepted is harmless as an argument, and reads back from its own line. */
#include <stdio.h>

#include "base/io.h"
#include "base/kernel.h"
#include "hosts/hostfile.h"
#include "hosts/rack.h"
#include "tests/fuzz/fuzz.h"

/* Reads the bytes as a host file. */
static bool parse_file(struct span text, struct hostlist *list)
{
    struct buffer warnings = {0};
    int fd = kernel_memory_file("hosts");
    char path[32];

    require(fd >= 0 && io_write_all(fd, text.data, text.length));
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    bool ok = hostfile_read(path, list, &warnings, &(struct error){0});
    buffer_free(&warnings);
    io_close(&fd);
    return ok;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct hostlist list = {0};

    (void)parse_file((struct span){data, size}, &list);
    for (size_t i = 0; i < MIN(list.hosts.count, 16); i++) {
        const struct host *host = &list.hosts.items[i];
        struct hostlist again = {0};
        struct buffer line = {0};

        require(*host->machine != '-' && *host->user != '-' &&
                !strpbrk(host->label, " \t\n;&|$`'\"\\/<>(){}*?!~#="));
        host_put_line(&line, host);
        require(parse_file(buffer_span(&line), &again) && again.hosts.count == 1 &&
                strcmp(again.hosts.items[0].label, host->label) == 0 &&
                rack_id(again.hosts.items[0].rack) == rack_id(host->rack));
        hostlist_free(&again);
        buffer_free(&line);
    }
    hostlist_free(&list);
    return 0;
}
