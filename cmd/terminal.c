#include "cmd/terminal.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/format.h"
#include "base/io.h"
#include "base/memory.h"
#include "base/text.h"

#define QUEUED_MAX MIB
#define ASSUMED_COLUMNS 80

#define ERASE_BELOW "\033[J"

/*
 * The lock is held while writing to a terminal or to standard error, where the main thread would
 * otherwise put a status line or a message in the middle of a line. Other writes do not take it,
 * since they may block for long.
 */
static pthread_mutex_t screen_lock = PTHREAD_MUTEX_INITIALIZER;
static bool status_shown;
static bool status_ended; /* No status line is to be shown any more. */

/* These messages wait for standard error. Only the main thread touches them. */
static struct buffer queued;

/*
 * The cursor rests at the start of the line, and all below is erased too, since a narrowed window
 * may have wrapped the line. The erasing never starts in the first column: in the top row, tmux
 * would take that for clearing the screen, and keep the old line in its history.
 */
static void write_status(const char *line)
{
    struct buffer text = {0};

    if (status_shown || *line)
        buffer_printf(&text, "\r%s" ERASE_BELOW "\r", *line ? line : " ");
    (void)io_write_all(STDERR_FILENO, text.data, text.length); /* A failure has nowhere to go. */
    status_shown = *line;
    buffer_free(&text);
}

/* Writes `text` and frees it. A descriptor that is closed, or has no reader, is no failure. */
static bool emit(int fd, struct buffer *text, struct error *error)
{
    bool locks = isatty(fd) || (fd == STDERR_FILENO && text->length > 0);

    if (locks) {
        pthread_mutex_lock(&screen_lock);
        write_status("");
    }
    bool ok = (!text->failed || FAIL_MEMORY(error)) &&
              (io_write_all(fd, text->data, text->length) || errno == EPIPE || errno == EBADF ||
               FAIL_ERRNO(error, "cannot write to standard %s",
                          fd == STDOUT_FILENO ? "output" : "error"));
    if (locks)
        pthread_mutex_unlock(&screen_lock);
    buffer_free(text);
    return ok;
}

static void put_message(struct buffer *text, const char *raw)
{
    buffer_printf(text, "relaycp: ");
    text_put_printable(text, span_of(raw));
    wire_put_u8(text, '\n');
}

void terminal_say(const char *format, ...)
{
    char raw[4 * ERROR_TEXT_MAX];

    FORMAT_INTO(raw, format);
    put_message(&queued, raw);
    terminal_flush();
}

void terminal_flush(void)
{
    struct error ignored; /* A failure has nowhere to go. */

    (void)emit(STDERR_FILENO, &queued, &ignored);
}

static bool can_write_now(void)
{
    return poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) > 0;
}

void terminal_try_flush(void)
{
    if (queued.length == 0 || pthread_mutex_trylock(&screen_lock) != 0)
        return;
    while (queued.length > 0 && can_write_now()) {
        const uint8_t *line_end = memchr(queued.data, '\n', MIN(queued.length, PIPE_BUF));
        size_t length =
            line_end ? (size_t)(line_end + 1 - queued.data) : MIN(queued.length, PIPE_BUF);

        write_status("");
        (void)io_write_all(STDERR_FILENO, queued.data, length); /* A failure has nowhere to go. */
        buffer_drop(&queued, length);
    }
    pthread_mutex_unlock(&screen_lock);
}

void terminal_say_later(const char *text)
{
    if (queued.length < QUEUED_MAX)
        put_message(&queued, text);
    terminal_try_flush();
}

void terminal_put_later(struct span line)
{
    if (queued.length < QUEUED_MAX)
        buffer_append(&queued, line.data, line.length);
    terminal_try_flush();
}

bool terminal_print(struct buffer *text, struct error *error)
{
    return emit(STDOUT_FILENO, text, error);
}

/* A pipe's reader, such as tee, may print at any time, and would write over the status line. */
static void end_status_if_pipe(int fd)
{
    struct stat file;

    if (fstat(fd, &file) != 0 || !S_ISFIFO(file.st_mode) || !isatty(STDERR_FILENO))
        return;
    pthread_mutex_lock(&screen_lock);
    write_status("");
    status_ended = true;
    pthread_mutex_unlock(&screen_lock);
}

bool terminal_print_labelled(int fd, const char *label, struct span lines, struct error *error)
{
    bool terminal = isatty(fd);
    struct buffer text = {0};

    for (struct reader rest = reader_over(lines); rest.left > 0; wire_get_u8(&rest)) {
        const uint8_t *end = memchr(rest.at, '\n', rest.left);
        struct span line = wire_get_span(&rest, end ? (size_t)(end - rest.at) : rest.left);

        buffer_printf(&text, "%s: ", label);
        if (terminal)
            text_put_printable(&text, line);
        else
            buffer_append(&text, line.data, line.length);
        wire_put_u8(&text, '\n');
    }
    end_status_if_pipe(fd);
    return emit(fd, &text, error);
}

/* Returns 0 if `fd` is no terminal, or one that does not know its size. */
static size_t columns_of(int fd)
{
    struct winsize size;

    return ioctl(fd, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

size_t terminal_output_width(void)
{
    size_t columns = columns_of(STDOUT_FILENO);

    return columns > 0 ? columns : SIZE_MAX;
}

size_t terminal_status_width(void)
{
    const char *kind = getenv("TERM");
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    size_t columns = columns_of(STDERR_FILENO);

    if (!isatty(STDERR_FILENO) || (kind && strcmp(kind, "dumb") == 0) ||
        (foreground > 0 && foreground != getpgrp()))
        return 0;
    /* Some terminals wrap as soon as the last column is filled. */
    return (columns > 0 ? columns : ASSUMED_COLUMNS) - 1;
}

void terminal_show_status(const char *line)
{
    if (pthread_mutex_trylock(&screen_lock) != 0)
        return;
    if (!status_ended && can_write_now())
        write_status(line);
    pthread_mutex_unlock(&screen_lock);
}
