/* Gets the agent from the host before, serves it to the next, and writes it to descriptor 3. */
#include "launch/loader.h"

#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/memory.h"
#include "transport/devices.h"
#include "transport/interfaces.h"

#define DIAL_PATIENCE (400 * MILLISECOND)
#define SOURCE_PATIENCE (5 * SECOND) /* the host before may first have to give up its own */
#define LINGER SECOND                /* for a next host that has yet to come, or has stopped */
#define PROGRESS_STEP (128 * KIB)

enum {
    AGENT_FILE = 3,
    TOKEN_LENGTH = 32,
    LISTENERS_MAX = 4,
};

/* Places among the descriptors. poll passes over those that are -1. */
enum {
    SOURCE,
    NEXT,
    FIRST_LISTENER,
};

struct loader {
    struct pollfd ends[FIRST_LISTENER + LISTENERS_MAX];
    struct phrase token;
    uint8_t *agent;
    size_t size;
    size_t held;
    size_t received; /* from the present source, which starts again at the beginning */
    size_t sent;
    bool next_proven;
    char contact[LOADER_LINE_MAX]; /* of the host before */
    const char *their_token;
    micros received_at;
};

/* Byte by byte, since what follows the line is not this program's. */
static bool hear(char line[static LOADER_LINE_MAX])
{
    for (char *at = line; at < line + LOADER_LINE_MAX && read(STDIN_FILENO, at, 1) == 1; at++) {
        if (*at == '\n') {
            *at = '\0';
            return true;
        }
    }
    return false;
}

static bool tell(const char *line)
{
    return puts(line) >= 0 && fflush(stdout) == 0;
}

static int listen_at(union ip_endpoint endpoint, const struct transport_options *options)
{
    int fd = socket(endpoint.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    char host[INET6_ADDRSTRLEN];

    for (uint32_t port = options->lowest_port; fd >= 0 && port <= options->highest_port; port++) {
        endpoint_set_port(&endpoint, (uint16_t)port);
        if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){port != 0}, sizeof(int)) == 0 &&
            bind(fd, &endpoint.any, endpoint_size(&endpoint)) == 0 && listen(fd, 1) == 0 &&
            getsockname(fd, &endpoint.any, &(socklen_t){sizeof endpoint}) == 0 &&
            getnameinfo(&endpoint.any, sizeof endpoint, host, sizeof host, NULL, 0,
                        NI_NUMERICHOST) == 0 &&
            printf(" %s %u", host, endpoint_port(&endpoint)) > 0)
            return fd;
    }
    io_close(&fd);
    return -1;
}

/* With nowhere to listen it is still of use: the next host then asks the launcher. */
static bool introduce(struct loader *self)
{
    char line[LOADER_LINE_MAX], *rest = line;
    struct transport_options options = {0};
    uint8_t secret[TOKEN_LENGTH / 2];
    struct interfaces found;
    struct error ignored;

    if (!tell(LOADER_HELLO) || !hear(line) || getentropy(secret, sizeof secret) < 0)
        return false;
    self->size = strtoul(rest, &rest, 10);
    options.lowest_port = (uint16_t)strtoul(rest, &rest, 10);
    options.highest_port = (uint16_t)strtoul(rest, &rest, 10);
    options.interface = rest + strspn(rest, " ");
    options = devices_set_aside(&options);
    if (!interfaces_list(&options, &found, &ignored))
        found.count = 0;

    self->token = format_hex(secret, sizeof secret);
    printf(LOADER_CONTACT "%s", self->token.text);
    for (size_t i = 0; i < MIN(found.count, LISTENERS_MAX); i++)
        self->ends[FIRST_LISTENER + i].fd = listen_at(found.items[i].address, &options);
    return tell("") && hear(self->contact) && (self->agent = malloc(self->size));
}

static int dial(const char *host, const char *port, const char *token)
{
    const struct addrinfo numeric = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    const struct timeval patience = {.tv_usec = DIAL_PATIENCE};
    struct addrinfo *address;

    if (strlen(token) != TOKEN_LENGTH || getaddrinfo(host, port, &numeric, &address) != 0)
        return -1;

    int fd = socket(address->ai_family, SOCK_STREAM, 0);
    if (fd >= 0 && (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) < 0 ||
                    connect(fd, address->ai_addr, address->ai_addrlen) < 0 ||
                    send(fd, token, TOKEN_LENGTH, MSG_NOSIGNAL) != TOKEN_LENGTH))
        io_close(&fd);
    freeaddrinfo(address);
    return fd;
}

/* The next address of the host before, and after the last the launcher. */
static bool change_source(struct loader *self)
{
    int *source = &self->ends[SOURCE].fd;

    if (*source == STDIN_FILENO)
        return false;
    io_close(source);
    for (const char *host; *source < 0 && self->their_token && (host = strtok(NULL, " "));)
        *source = dial(host, strtok(NULL, " "), self->their_token);
    self->received = 0;
    self->received_at = clock_now();
    if (*source >= 0)
        return true;
    *source = STDIN_FILENO;
    return tell(BOOT_SEND);
}

static bool receive(struct loader *self)
{
    size_t before = self->received;
    ssize_t count = read(self->ends[SOURCE].fd, self->agent + before, self->size - before);

    if (count <= 0)
        return change_source(self);
    self->received += (size_t)count;
    self->received_at = clock_now();
    self->held = MAX(self->held, self->received);
    if (self->received == self->size)
        io_close(&self->ends[SOURCE].fd);
    return self->received / PROGRESS_STEP == before / PROGRESS_STEP || tell(BOOT_PROGRESS);
}

/* The launcher must not take the silence of the host before for that of this one. */
static bool bear_silence(struct loader *self)
{
    if (self->ends[SOURCE].fd <= STDIN_FILENO)
        return true;
    return clock_now() - self->received_at > SOURCE_PATIENCE ? change_source(self)
                                                             : tell(BOOT_PROGRESS);
}

/* A caller that has not proved itself gives way to the next. */
static void admit(struct loader *self, int listener)
{
    int caller = accept4(listener, NULL, NULL, SOCK_NONBLOCK);

    if (caller >= 0 && !self->next_proven)
        io_close(&self->ends[NEXT].fd);
    if (self->ends[NEXT].fd < 0)
        self->ends[NEXT].fd = caller;
    else
        io_close(&caller);
}

static void serve(struct loader *self)
{
    int *next = &self->ends[NEXT].fd;
    char token[TOKEN_LENGTH];
    ssize_t count = -1;

    if (self->next_proven && self->ends[NEXT].revents == POLLOUT)
        count = send(*next, self->agent + self->sent, self->held - self->sent, MSG_NOSIGNAL);
    else if (!self->next_proven && recv(*next, token, sizeof token, 0) == sizeof token &&
             memcmp(token, self->token.text, sizeof token) == 0)
        count = 0;
    self->next_proven = count >= 0;
    self->sent = count < 0 ? 0 : self->sent + (size_t)count;
    if (count < 0)
        io_close(next);
}

static bool relay(struct loader *self, bool next_expected)
{
    for (micros busy_at = clock_now(); self->sent < self->size;) {
        bool receiving = self->ends[SOURCE].fd >= 0;

        if (!receiving && (!next_expected || clock_now() - busy_at >= LINGER))
            break;
        self->ends[NEXT].events = (short)(!self->next_proven        ? POLLIN
                                          : self->sent < self->held ? POLLOUT
                                                                    : 0);
        if (poll(self->ends, COUNT_OF(self->ends), LINGER / MILLISECOND / 10) < 0)
            return false;
        if (receiving || (self->next_proven && self->ends[NEXT].revents))
            busy_at = clock_now();
        if (!(self->ends[SOURCE].revents ? receive(self) : bear_silence(self)))
            return false;
        if (self->ends[NEXT].revents)
            serve(self);
        for (size_t i = FIRST_LISTENER; i < COUNT_OF(self->ends); i++)
            if (self->ends[i].revents)
                admit(self, self->ends[i].fd);
    }
    return true;
}

int main(void)
{
    static struct loader self;

    for (size_t i = 0; i < COUNT_OF(self.ends); i++)
        self.ends[i] = (struct pollfd){.fd = -1, .events = POLLIN};
    if (!introduce(&self) || !strtok(self.contact, " "))
        return EXIT_FAILURE;
    self.their_token = strtok(NULL, " ");
    return change_source(&self) && relay(&self, *self.contact == '1') &&
                   io_write_all(AGENT_FILE, self.agent, self.size)
               ? EXIT_SUCCESS
               : EXIT_FAILURE;
}
