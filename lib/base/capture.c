#include "base/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/io.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/text.h"

#define OUTPUT_MAX (64 * MIB)
#define READ_SIZE (16 * KIB)
#define EXIT_CHECK_INTERVAL (MILLISECOND / 5)

enum {
    OUTPUT,
    ERRORS,
    STREAMS,
};

struct capture {
    const char *name;
    pid_t process;
    micros timeout;
    micros deadline;
    struct pollfd pipes[STREAMS];
    struct buffer *texts[STREAMS];
};

static bool start(struct capture *capture, const char *const *arguments, struct error *error)
{
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC), ends[STREAMS][2] = {{-1, -1}, {-1, -1}};

    if (nothing < 0 || pipe2(ends[OUTPUT], O_CLOEXEC) < 0 || pipe2(ends[ERRORS], O_CLOEXEC) < 0)
        error_set_errno(error, "cannot run %s", capture->name);
    else
        capture->process =
            process_spawn(&(struct spawn){.arguments = arguments,
                                          .streams = {nothing, ends[OUTPUT][1], ends[ERRORS][1]},
                                          .group = GROUP_SESSION,
                                          .orphan_signal = SIGKILL},
                          error);
    io_close(&nothing);
    for (size_t i = 0; i < STREAMS; i++) {
        capture->pipes[i] = (struct pollfd){.fd = ends[i][0], .events = POLLIN};
        io_close(&ends[i][1]);
    }
    return capture->process > 0;
}

static bool read_more(struct capture *capture, size_t stream, struct error *error)
{
    struct buffer *text = capture->texts[stream];
    uint8_t *room = buffer_reserve(text, READ_SIZE);

    if (!room)
        return FAIL_MEMORY(error);

    ssize_t count = read(capture->pipes[stream].fd, room, READ_SIZE);
    if (count < 0)
        return FAIL_ERRNO(error, "cannot read from %s", capture->name);
    if (count == 0)
        io_close(&capture->pipes[stream].fd);
    text->length += (size_t)count;
    return text->length <= OUTPUT_MAX ||
           FAIL(error, "%s printed more than %s", capture->name, format_size(OUTPUT_MAX).text);
}

static bool check_deadline(const struct capture *capture, struct error *error)
{
    return clock_now() < capture->deadline ||
           FAIL(error, "%s did not finish within %s (see --timeout)", capture->name,
                format_duration(clock_seconds(capture->timeout)).text);
}

static bool read_all(struct capture *capture, struct error *error)
{
    while (capture->pipes[OUTPUT].fd >= 0 || capture->pipes[ERRORS].fd >= 0) {
        int wait = (int)(MAX(capture->deadline - clock_now(), 0) / MILLISECOND) + 1;

        if (TEMP_FAILURE_RETRY(poll(capture->pipes, STREAMS, wait)) < 0)
            return FAIL_ERRNO(error, "cannot wait for %s", capture->name);
        for (size_t i = 0; i < STREAMS; i++)
            if (capture->pipes[i].revents && !read_more(capture, i, error))
                return false;
        if (!check_deadline(capture, error))
            return false;
    }
    return true;
}

static bool await_success(struct capture *capture, struct error *error)
{
    int status;
    pid_t ended;

    while ((ended = waitpid(capture->process, &status, WNOHANG)) == 0) {
        if (!check_deadline(capture, error))
            return false;
        (void)usleep(EXIT_CHECK_INTERVAL);
    }
    capture->process = 0;
    if (ended < 0)
        return FAIL_ERRNO(error, "cannot wait for %s", capture->name);
    if (status == 0)
        return true;

    struct span reason = text_last_line(buffer_text(capture->texts[ERRORS]));
    if (reason.length > 0)
        return FAIL(error, "%.*s", (int)reason.length, reason.data);
    return FAIL(error, "%s %s", capture->name, process_describe_status(status).text);
}

bool capture_output(const struct buffer *arguments, micros timeout, struct buffer *output,
                    struct error *error)
{
    if (arguments->failed)
        return FAIL_MEMORY(error);

    const char **words = wire_list_strings(buffer_span(arguments), error);
    if (!words)
        return false;

    struct buffer errors = {0};
    struct capture capture = {.name = words[0],
                              .timeout = timeout,
                              .deadline = clock_now() + timeout,
                              .texts = {output, &errors}};
    bool ok = start(&capture, words, error) && read_all(&capture, error) &&
              await_success(&capture, error);
    if (capture.process > 0 && kill(-capture.process, SIGKILL) == 0)
        (void)waitpid(capture.process, NULL, 0);
    for (size_t i = 0; i < STREAMS; i++)
        io_close(&capture.pipes[i].fd);
    buffer_free(&errors);
    free(words);
    return ok;
}
