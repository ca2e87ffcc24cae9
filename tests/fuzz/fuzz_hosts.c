/* A host that is accepted is harmless as an argument, and reads back from its own line. */
#include "hosts/hostfile.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct hostlist list = {0};
    struct error error;
    char *text = as_text(data, size);

    (void)hostfile_parse(text, &list, &error);
    for (size_t i = 0; i < MIN(list.hosts.count, 16); i++) {
        const struct host *host = &list.hosts.items[i];
        struct hostlist again = {0};
        struct buffer line = {0};

        require(*host->machine != '-' && *host->user != '-' &&
                !strpbrk(host->label, " \t\n;&|$`'\"\\/<>(){}*?!~#="));
        host_put_line(&line, host);
        require(hostfile_parse((char *)buffer_text(&line), &again, &error) &&
                again.hosts.count == 1 && strcmp(again.hosts.items[0].label, host->label) == 0);
        hostlist_free(&again);
        buffer_free(&line);
    }
    hostlist_free(&list);
    free(text);
    return 0;
}
