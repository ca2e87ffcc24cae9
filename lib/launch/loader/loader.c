/*
 * The loader, a program of its own that the bootstrap runs (see launch/loader.h). It gets the agent
 * from its supplier, which is the previous loader or else the launcher. It serves the agent to its
 * consumer, the next loader, and writes it to descriptor 3.
 */
#include "launch/loader.h"

#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/kernel.h"
#include "base/memory.h"
#include "transport/devices.h"
#include "transport/interfaces.h"

#define DIAL_PATIENCE (400 * MILLISECOND)
#define PROGRESS_STEP (128 * KIB)

/* This is long because a supplier may first have to give up on its own supplier. */
#define SUPPLIER_PATIENCE (5 * SECOND)

/* A loader that has the whole agent waits this long for a consumer to come or to read on. */
#define LINGER SECOND

enum {
    AGENT_FILE = 3,
    TOKEN_LENGTH = 32,
    LISTENERS_MAX = 4,
};

/* These are indexes into `fds`. poll ignores a descriptor that is -1. */
enum {
    SUPPLIER,
    CONSUMER,
    FIRST_LISTENER,
};

struct loader {
    struct pollfd fds[FIRST_LISTENER + LISTENERS_MAX];
    struct phrase token; /* The secret that a consumer must send first. */
    uint8_t *agent;
    size_t size;
    size_t held;     /* The number of bytes of the agent that are here. */
    size_t received; /* The bytes from the present supplier, which began again at byte 0. */
    size_t sent;     /* The bytes sent to the present consumer. */
    bool consumer_proven;
    char contact[LOADER_LINE_MAX]; /* The answer to LOADER_CONTACT, which strtok cuts up. */
    const char *supplier_token;    /* NULL in the first loader of the chain. */
    micros received_at;
};

/* Reads byte by byte, since the bytes after the line may be meant for another program. */
static bool read_line(char line[static LOADER_LINE_MAX])
{
    for (char *at = line; at < line + LOADER_LINE_MAX && read(STDIN_FILENO, at, 1) == 1; at++) {
        if (*at == '\n') {
            *at = '\0';
            return true;
        }
    }
    return false;
}

static bool send_line(const char *line)
{
    return puts(line) >= 0 && fflush(stdout) == 0;
}

/* Returns a listening socket, or -1. It prints the address and port as part of the contact. */
static int listen_at(union ip_endpoint endpoint, const struct transport_options *options)
{
    int fd = socket(endpoint.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    char host[INET6_ADDRSTRLEN];

    for (uint32_t port = options->lowest_port; fd >= 0 && port <= options->highest_port; port++) {
        ip_endpoint_set_port(&endpoint, (uint16_t)port);
        if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){port != 0}, sizeof(int)) == 0 &&
            bind(fd, &endpoint.any, ip_endpoint_size(&endpoint)) == 0 && listen(fd, 1) == 0 &&
            getsockname(fd, &endpoint.any, &(socklen_t){sizeof endpoint}) == 0 &&
            getnameinfo(&endpoint.any, sizeof endpoint, host, sizeof host, NULL, 0,
                        NI_NUMERICHOST) == 0 &&
            printf(" %s %u", host, ip_endpoint_port(&endpoint)) > 0)
            return fd;
    }
    io_close(&fd);
    return -1;
}

/* It is no failure if there is nowhere to listen, since the consumer then asks the launcher. */
static bool exchange_contacts(struct loader *self)
{
    char line[LOADER_LINE_MAX], *rest = line;
    struct transport_options options = {0};
    uint8_t secret[TOKEN_LENGTH / 2];
    struct interfaces found;
    struct error ignored;

    if (!send_line(LOADER_HELLO) || !read_line(line) || !kernel_random(secret, sizeof secret))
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
        self->fds[FIRST_LISTENER + i].fd = listen_at(found.items[i].address, &options);
    return send_line("") && read_line(self->contact) && (self->agent = malloc(self->size));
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

/* Tries the previous loader's next address, and the launcher when none is left. */
static bool change_supplier(struct loader *self)
{
    int *supplier = &self->fds[SUPPLIER].fd;

    if (*supplier == STDIN_FILENO)
        return false;
    io_close(supplier);
    for (const char *host; *supplier < 0 && self->supplier_token && (host = strtok(NULL, " "));)
        *supplier = dial(host, strtok(NULL, " "), self->supplier_token);
    self->received = 0;
    self->received_at = clock_now();
    if (*supplier >= 0)
        return true;
    *supplier = STDIN_FILENO;
    return send_line(BOOT_SEND);
}

static bool receive(struct loader *self)
{
    size_t before = self->received;
    ssize_t count = read(self->fds[SUPPLIER].fd, self->agent + before, self->size - before);

    if (count <= 0)
        return change_supplier(self);
    self->received += (size_t)count;
    self->received_at = clock_now();
    self->held = MAX(self->held, self->received);
    if (self->received == self->size)
        io_close(&self->fds[SUPPLIER].fd);
    return self->received / PROGRESS_STEP == before / PROGRESS_STEP || send_line(BOOT_PROGRESS);
}

/*
 * Gives up on a silent supplier. Until then it reports progress, or the launcher would blame this
 * host for the silence.
 */
static bool check_supplier(struct loader *self)
{
    if (self->fds[SUPPLIER].fd <= STDIN_FILENO)
        return true;
    return clock_now() - self->received_at > SUPPLIER_PATIENCE ? change_supplier(self)
                                                               : send_line(BOOT_PROGRESS);
}

/* A new connection replaces one that has not sent the token yet. */
static void accept_consumer(struct loader *self, int listener)
{
    int caller = accept4(listener, NULL, NULL, SOCK_NONBLOCK);

    if (caller >= 0 && !self->consumer_proven)
        io_close(&self->fds[CONSUMER].fd);
    if (self->fds[CONSUMER].fd < 0)
        self->fds[CONSUMER].fd = caller;
    else
        io_close(&caller);
}

/* Checks the consumer's token, or sends it more. After an error, another consumer may connect. */
static void serve(struct loader *self)
{
    int *consumer = &self->fds[CONSUMER].fd;
    char token[TOKEN_LENGTH];
    ssize_t count = -1;

    if (self->consumer_proven && self->fds[CONSUMER].revents == POLLOUT)
        count = send(*consumer, self->agent + self->sent, self->held - self->sent, MSG_NOSIGNAL);
    else if (!self->consumer_proven && recv(*consumer, token, sizeof token, 0) == sizeof token &&
             memcmp(token, self->token.text, sizeof token) == 0)
        count = 0;
    self->consumer_proven = count >= 0;
    self->sent = count < 0 ? 0 : self->sent + (size_t)count;
    if (count < 0)
        io_close(consumer);
}

static bool relay(struct loader *self, bool consumer_expected)
{
    for (micros busy_at = clock_now(); self->sent < self->size;) {
        bool receiving = self->fds[SUPPLIER].fd >= 0;

        if (!receiving && (!consumer_expected || clock_now() - busy_at >= LINGER))
            break;
        self->fds[CONSUMER].events = (short)(!self->consumer_proven    ? POLLIN
                                             : self->sent < self->held ? POLLOUT
                                                                       : 0);
        if (poll(self->fds, COUNT_OF(self->fds), LINGER / MILLISECOND / 10) < 0)
            return false;
        if (receiving || (self->consumer_proven && self->fds[CONSUMER].revents))
            busy_at = clock_now();
        if (!(self->fds[SUPPLIER].revents ? receive(self) : check_supplier(self)))
            return false;
        if (self->fds[CONSUMER].revents)
            serve(self);
        for (size_t i = FIRST_LISTENER; i < COUNT_OF(self->fds); i++)
            if (self->fds[i].revents)
                accept_consumer(self, self->fds[i].fd);
    }
    return true;
}

int main(void)
{
    static struct loader self;

    for (size_t i = 0; i < COUNT_OF(self.fds); i++)
        self.fds[i] = (struct pollfd){.fd = -1, .events = POLLIN};
    if (!exchange_contacts(&self) || !strtok(self.contact, " "))
        return EXIT_FAILURE;
    self.supplier_token = strtok(NULL, " ");
    return change_supplier(&self) && relay(&self, *self.contact == '1') &&
                   io_write_all(AGENT_FILE, self.agent, self.size)
               ? EXIT_SUCCESS
               : EXIT_FAILURE;
}
