/*
 * The least work that a TCP chain can do: no checksum, no cipher and no protocol.
 *
 *     bare_chain send FILE NEXT      on the source
 *     bare_chain keep FILE [NEXT]    on every other host
 */
#include <err.h>
#include <fcntl.h>
#include <netdb.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

#define PORT_TEXT "7002"

enum {
    PORT = 7002,
    DIALS_MAX = 5000,
    MICROSECONDS_BETWEEN_DIALS = 2000,
};

/* The next host may not be listening yet. */
static int dial(const char *host)
{
    struct addrinfo *to, hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};

    if (getaddrinfo(host, PORT_TEXT, &hints, &to) != 0)
        errx(1, "no host %s", host);
    for (int dials = 0; dials < DIALS_MAX; dials++, (void)usleep(MICROSECONDS_BETWEEN_DIALS)) {
        int next = socket(AF_INET, SOCK_STREAM, 0);

        if (connect(next, to->ai_addr, to->ai_addrlen) == 0)
            return next;
        close(next);
    }
    err(1, "connect to %s", host);
}

static int answer(void)
{
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);

    if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(listener, (struct sockaddr *)&at, sizeof at) < 0 || listen(listener, 1) < 0)
        err(1, "listen");
    return accept(listener, NULL, NULL);
}

static ssize_t send_file(const char *path, const char *next_host)
{
    int file = open(path, O_RDONLY), next = dial(next_host);
    ssize_t count;

    while ((count = sendfile(next, file, NULL, 1 << 30)) > 0)
        continue;
    return count;
}

static ssize_t keep_file(const char *path, const char *next_host)
{
    static char block[256 << 10];
    int previous = answer(), next = next_host ? dial(next_host) : -1;
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    ssize_t count;

    while ((count = recv(previous, block, sizeof block, MSG_WAITALL)) > 0)
        if ((next >= 0 && write(next, block, (size_t)count) != count) ||
            write(file, block, (size_t)count) != count)
            return -1;
    return count;
}

int main(int count, char **arguments)
{
    if (count < 3)
        errx(2, "usage: bare_chain send|keep FILE [NEXT]");
    if ((strcmp(arguments[1], "send") == 0 ? send_file : keep_file)(arguments[2], arguments[3]) < 0)
        err(1, "%s", arguments[2]);
    return 0;
}
