/*
 * The ends of logins. The remote shell is a script that closes its output, and gives its reason
 * only when the test says so from the loop. A loop that waited for the script would miss that.
 */
#include "tests/unit/support.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/io.h"
#include "launch/bootstrap.h"
#include "launch/login_queue.h"

/* The script inherits this end of a socket, on which it and the test give each other cues. */
#define CUE_FD 9
#define CLOSE_AND_AWAIT_CUE "exec <&- >&-; echo >&9; read -r cue <&9; "
#define BECOME_READY "echo " BOOT_READY "; "

enum {
    PATIENCE_MS = 20000
};

static struct loop *loop;
static struct login_queue *queue;
static struct host host;
static int cues, channel, failures;
static struct error cause;

static void record_ready(void *context, size_t index, int given)
{
    channel = given;
}

static void record_failure(void *context, size_t index, const struct error *given)
{
    failures++;
    cause = *given;
}

static void launch(const char *script)
{
    static const struct launch_events events = {.ready = record_ready, .failed = record_failure};
    char command[512];

    snprintf(command, sizeof command, "sh -c '%s'", script);
    queue = login_queue_create(loop, &host, 1,
                               &(struct launch_options){.method = LAUNCH_SSH,
                                                        .remote_shell = command,
                                                        .agent_path = "/bin/sh",
                                                        .timeout = PATIENCE_MS * MILLISECOND},
                               &events, &failure);
    assert_ok(queue);
}

static void turn(void)
{
    assert_true(poll(NULL, 0, 1) >= 0);
    assert_ok(loop_turn(loop, false, &failure));
}

#define TURN_UNTIL(condition)                                                          \
    for (micros limit = clock_now() + PATIENCE_MS * MILLISECOND; !(condition); turn()) \
    assert_true(clock_now() < limit)

static bool script_has_closed(void)
{
    return recv(cues, &(char){0}, 1, MSG_DONTWAIT) == 1;
}

static void give_cue(void)
{
    for (int i = 0; i < 3; i++)
        turn();
    assert_int_equal(failures, 0);
    assert_true(io_write_all(cues, "\n", 1));
}

static int move_above_cue_fd(int fd)
{
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, CUE_FD + 1);

    assert_true(moved >= 0);
    close(fd);
    return moved;
}

static int set_up(void **state)
{
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    cues = move_above_cue_fd(ends[0]);
    ends[1] = move_above_cue_fd(ends[1]);
    assert_int_equal(dup2(ends[1], CUE_FD), CUE_FD);
    close(ends[1]);
    channel = -1;
    failures = 0;
    assert_ok(host_parse("node1", &host, &failure) && (loop = loop_create(&failure)));
    return 0;
}

static int tear_down(void **state)
{
    close(cues);
    close(CUE_FD);
    io_close(&channel);
    login_queue_destroy(queue);
    loop_destroy(loop);
    host_free(&host);
    return 0;
}

static void the_loop_goes_on_while_a_refused_login_has_yet_to_say_why(void **state)
{
    launch(CLOSE_AND_AWAIT_CUE "echo not today >&2; exit 255");
    TURN_UNTIL(script_has_closed());
    give_cue();
    TURN_UNTIL(failures == 1);
    assert_string_equal(cause.text, "not today");
}

static void the_loop_goes_on_while_a_lost_host_has_yet_to_exit(void **state)
{
    launch(BECOME_READY CLOSE_AND_AWAIT_CUE "echo the cable is out >&2; exit 255");
    TURN_UNTIL(channel >= 0 && script_has_closed());
    login_queue_explain_loss(queue, 0);
    give_cue();
    TURN_UNTIL(failures == 1);
    assert_string_equal(cause.text, "lost the connection: the cable is out");
}

static void a_login_that_says_nothing_is_explained_by_its_status(void **state)
{
    launch(CLOSE_AND_AWAIT_CUE "exit 7");
    TURN_UNTIL(script_has_closed());
    give_cue();
    TURN_UNTIL(failures == 1);
    assert_string_equal(cause.text, "sh exited with status 7");
}

static void a_process_that_never_exits_is_not_waited_for_for_ever(void **state)
{
    launch(CLOSE_AND_AWAIT_CUE);
    TURN_UNTIL(failures == 1);
    assert_string_equal(cause.text, "the agent ended without a word");
}

static void a_login_that_a_busy_server_refuses_is_tried_again(void **state)
{
    launch("echo >&9; read -r cue <&9; [ $cue = busy ] || { " BECOME_READY "exit; }; "
           "echo kex_exchange_identification: Connection closed >&2; exit 255");
    TURN_UNTIL(script_has_closed());
    assert_true(io_write_all(cues, "busy\nfree\n", 10));
    TURN_UNTIL(channel >= 0 || failures > 0);
    assert_int_equal(failures, 0);
    assert_true(script_has_closed());
}

int main(void)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(the_loop_goes_on_while_a_refused_login_has_yet_to_say_why),
        TEST(the_loop_goes_on_while_a_lost_host_has_yet_to_exit),
        TEST(a_login_that_says_nothing_is_explained_by_its_status),
        TEST(a_process_that_never_exits_is_not_waited_for_for_ever),
        TEST(a_login_that_a_busy_server_refuses_is_tried_again),
    };

    return cmocka_run_group_tests_name("login_queue", tests, NULL, NULL);
}
