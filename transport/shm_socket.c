#include "transport/shm_socket.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/format.h"
#include "base/io.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

/* A message of one byte, with room for one descriptor. It must not be copied. */
struct file_message {
    struct msghdr header;
    struct iovec vector;
    uint8_t byte;
    _Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))];
};

/* Returns the length of the name. */
static socklen_t make_name(const struct pair_address *address, struct sockaddr_un *name)
{
    struct buffer path = buffer_over(name->sun_path, sizeof name->sun_path);

    name->sun_family = AF_UNIX;
    buffer_printf(&path, "%crelaycp-%s", 0, format_hex(address->bytes, address->length).text);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + path.length);
}

static bool leads_to_this_user(int socket)
{
    struct ucred other;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &other, &(socklen_t){sizeof other}) < 0)
        return false;
    errno = EACCES;
    return other.uid == geteuid();
}

int shm_socket_listen(const struct pair_address *address)
{
    struct sockaddr_un name;
    socklen_t length = make_name(address, &name);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);

    if (fd >= 0 && (bind(fd, (struct sockaddr *)&name, length) < 0 || listen(fd, SOMAXCONN) < 0))
        io_close(&fd);
    return fd;
}

int shm_socket_dial(const struct pair_address *address)
{
    struct sockaddr_un name;
    socklen_t length = make_name(address, &name);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);

    if (fd >= 0 && (connect(fd, (struct sockaddr *)&name, length) < 0 || !leads_to_this_user(fd)))
        io_close(&fd);
    return fd;
}

int shm_socket_accept(int listener)
{
    int fd;

    while ((fd = accept4(listener, NULL, NULL, SOCKET_FLAGS)) >= 0 && !leads_to_this_user(fd))
        close(fd);
    return fd;
}

static void init_message(struct file_message *message)
{
    *message = (struct file_message){.header = {.msg_iov = &message->vector,
                                                .msg_iovlen = 1,
                                                .msg_control = message->control,
                                                .msg_controllen = sizeof message->control},
                                     .vector = {&message->byte, 1}};
}

bool shm_socket_send_file(int socket, int file)
{
    struct file_message message;

    init_message(&message);

    struct cmsghdr *control = CMSG_FIRSTHDR(&message.header);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof file);
    memcpy(CMSG_DATA(control), &file, sizeof file);
    return sendmsg(socket, &message.header, MSG_NOSIGNAL) == 1;
}

int shm_socket_receive_file(int socket)
{
    struct file_message message;
    int file = -1;

    init_message(&message);
    if (recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC) < 0)
        return -1;

    const struct cmsghdr *control = CMSG_FIRSTHDR(&message.header);
    if (control && control->cmsg_type == SCM_RIGHTS && control->cmsg_len >= CMSG_LEN(sizeof file))
        memcpy(&file, CMSG_DATA(control), sizeof file);
    else
        errno = ECONNRESET;
    return file;
}
