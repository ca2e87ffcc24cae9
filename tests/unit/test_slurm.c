/* What scontrol prints, the srun that follows from it, and both ends of a task's socket. */
#include "tests/unit/support.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/io.h"
#include "base/process.h"
#include "launch/slurm_listener.h"
#include "launch/slurm_srun.h"

enum {
    PATIENCE_MS = 20000
};

extern const char slurm_dial_script[];

static struct loop *loop;
static struct slurm_listener listener;

static bool parse(struct slurm_job *job, const char *id, const char *records)
{
    char text[1024];

    snprintf(text, sizeof text, "%s", records);
    *job = (struct slurm_job){0};
    return slurm_job_parse(job, id, text, &failure);
}

/* Returns the words of srun's command line that say where the step runs, and with what. */
static const char *describe_step(const char *id, const char *records, const char *names)
{
    static const char *const wanted[] = {":", "--het", "--node", "--ntasks", "--gpus", "--gres"};
    static char text[256];
    struct buffer arguments = {0}, settings = {0}, line = buffer_over(text, sizeof text);
    struct hostlist hosts = {0};
    const struct host *nodes[8];
    struct slurm_job job;

    assert_ok(parse(&job, id, records));
    assert_ok(hostlist_add_expression(&hosts, names, &failure));
    for (size_t i = 0; i < hosts.hosts.count; i++)
        nodes[i] = &hosts.hosts.items[i];
    slurm_srun_put(&arguments, &settings,
                   &(struct slurm_request){&job, nodes, hosts.hosts.count, "true", 7000,
                                           &(struct launch_options){.runs_commands = true}});
    for (struct reader reader = reader_over(buffer_span(&arguments)); reader.left > 0;) {
        const char *word = wire_get_string(&reader);

        for (size_t i = 0; i < COUNT_OF(wanted); i++)
            if (strncmp(word, wanted[i], strlen(wanted[i])) == 0)
                buffer_printf(&line, "%s%s", line.length > 0 ? " " : "", word);
    }
    buffer_free(&arguments);
    buffer_free(&settings);
    hostlist_free(&hosts);
    slurm_job_free(&job);
    return buffer_text(&line);
}

static void only_the_jobs_own_records_count(void **state)
{
    static const char array[] = "JobId=12 ArrayJobId=11 ArrayTaskId=1 JobName=a HetJobId=11\n"
                                "   NodeList=n[3-4]\n\n"
                                "JobId=11 ArrayJobId=11 ArrayTaskId=2 JobName=a\n"
                                "   ReqNodeList=n5 ExcNodeList=(null)\n"
                                "   NodeList=n[1-2] SchedNodeList=n6\n";
    struct slurm_job job;

    assert_string_equal(describe_step("11", array, "n[1-2]"), "--nodes=2 --ntasks=2");
    assert_fails_with(parse(&job, "1", array), "does not list it");
    slurm_job_free(&job);
    assert_fails_with(parse(&job, "1", "JobId=1\n   NodeList=n[1-\n"), "NodeList");
    slurm_job_free(&job);
    assert_fails_with(parse(&job, "1", "JobId=1 HetJobOffset=x\n"), "HetJobOffset");
    slurm_job_free(&job);
}

static void a_node_in_two_components_gets_one_task(void **state)
{
    static const char job[] = "JobId=9 HetJobId=9 HetJobOffset=0 JobName=a\n   NodeList=n[1-2]\n\n"
                              "JobId=10 HetJobId=9 HetJobOffset=1 JobName=a\n   NodeList=n[2-4]\n";

    assert_string_equal(describe_step("9", job, "n[1-4]"),
                        "--het-group=0 --nodes=2 --ntasks=2 : "
                        "--het-group=1 --nodes=2 --ntasks=2 --nodelist=n3,n4");
    assert_string_equal(describe_step("9", job, "n4"),
                        "--het-group=1 --nodes=1 --ntasks=1 --nodelist=n4");
}

static void gpus_are_asked_for_only_if_every_node_has_one(void **state)
{
#define JOB(first, second, per_node)                                             \
    "JobId=1 JobName=a\n   NodeList=gpu[1-2]\n     Nodes=gpu1 Mem=1 GRES=" first \
    "\n     Nodes=gpu2 Mem=1 GRES=" second "\n   TresPerNode=" per_node "\n"
    static const char *const without[] = {
        JOB("", "gpu:1(IDX:0)", "nic:1"), JOB("gpu:1(IDX:0)", "", "nic:1"),
        JOB("gpumem(CNT:8)", "gpumem(CNT:8)", "gres:gpumem:8"),
        JOB("shard:gpu:2(2/4)", "shard:gpu:2(2/4)", "gres/shard:2")};
    static const char *const with[] = {
        JOB("gpu(IDX:0)", "nic:1(IDX:0),gpu(IDX:0,2)", "gpu:1,nic:1"),
        JOB("gpu:a100:1(IDX:0)", "gpu:1(IDX:0)", "gres:nic:1,gres:gpu:a100:1"),
        JOB("gpu:1(IDX:0)", "gpu:1(IDX:0)", "gres/gpu=1,gres/nic:1")};

    for (size_t i = 0; i < COUNT_OF(without); i++)
        assert_string_equal(describe_step("1", without[i], "gpu[1-2]"), "--nodes=2 --ntasks=2");
    for (size_t i = 0; i < COUNT_OF(with); i++)
        assert_string_equal(describe_step("1", with[i], "gpu[1-2]"),
                            "--nodes=2 --ntasks=2 --gpus-per-socket=1 --gres=nic:1");
}

static void a_nodes_rack_is_its_lowest_switch_or_its_block(void **state)
{
    char text[] = "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-4] Switches=s[1-2]\n"
                  "SwitchName=s1 Level=0 LinkSpeed=1 Nodes=n[1,3]\n"
                  "SwitchName=s2 Level=0 LinkSpeed=1 Nodes=n[2-3] \n"
                  "SwitchName=s3 Level=0 LinkSpeed=1 Nodes=(null)\n"
                  "AggregatedBlock=b1,b2 BlockIndex=2 Nodes=m[1-2] BlockSize=2\n"
                  "BlockName=b1 BlockIndex=0 Nodes=m1 BlockSize=1\n"
                  "BlockName=b2 BlockIndex=1\n";
    char cut_short[] = "SwitchName=s1 Level=0 LinkSpeed=1 Nodes=n[1,\n";
    struct hostlist nodes = {0};
    struct buffer lines = {0};

    assert_ok(slurm_topology_parse(&nodes, text, &failure));
    for (size_t i = 0; i < nodes.hosts.count; i++)
        host_put_line(&lines, &nodes.hosts.items[i]);
    assert_string_equal(buffer_text(&lines), "n1 rack=s1\nn3 rack=s1\nn2 rack=s2\nm1 rack=b1\n");
    assert_fails_with(slurm_topology_parse(&nodes, cut_short, &failure), "'s1'");
    buffer_free(&lines);
    hostlist_free(&nodes);
}

static void the_sites_port_range_is_read(void **state)
{
    struct slurm_ports ports;

    assert_ok(slurm_ports_parse(&ports, "A = 1\nSrunPortRange    = 60001-63000\n", &failure));
    assert_true(ports.lowest == 60001 && ports.highest == 63000);
    assert_ok(slurm_ports_parse(&ports, "A = 1\nSrunPortRange    = 0-0\n", &failure));
    assert_true(ports.lowest == 0 && ports.highest == 0);
    assert_false(slurm_ports_parse(&ports, "A = 1\nSrunPortRange = 1-70000\n", &failure));
    assert_false(slurm_ports_parse(&ports, "A = 1\n", &failure));
}

/* Turns the loop until `fd` has given a line, which is returned without its end, or has ended. */
static const char *await_line(int fd)
{
    static char line[256];
    micros deadline = clock_now() + PATIENCE_MS * MILLISECOND;

    while (poll(&(struct pollfd){fd, POLLIN, 0}, 1, 1) == 0) {
        assert_ok(loop_turn(loop, false, &failure));
        assert_true(clock_now() < deadline);
    }

    ssize_t count = read(fd, line, sizeof line);
    assert_true(count == 0 || (count > 0 && line[count - 1] == '\n'));
    line[MAX(count - 1, 0)] = '\0';
    return line;
}

static int call(struct phrase *challenge)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(listener.port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
    snprintf(challenge->text, sizeof challenge->text, "%s", await_line(fd));
    return fd;
}

static void a_socket_is_claimed_once_and_only_by_its_challenge(void **state)
{
    struct phrase first, second;
    int callers[] = {call(&first), call(&second)};
    struct phrase mixed = first;

    mixed.text[0] = second.text[0];
    assert_int_equal(slurm_listener_claim(&listener, mixed.text), -1);
    assert_int_equal(slurm_listener_claim(&listener, ""), -1);
    assert_int_equal(slurm_listener_claim(&listener, "-1.0"), -1);

    int claimed = slurm_listener_claim(&listener, second.text);
    assert_int_equal(slurm_listener_claim(&listener, second.text), -1);
    slurm_listener_close(&listener);
    assert_true(io_write_all(claimed, "yours\n", strlen("yours\n")));
    assert_string_equal(await_line(callers[1]), "yours");
    assert_string_equal(await_line(callers[0]), "");
    close(claimed);
    close(callers[0]);
    close(callers[1]);
}

static void idle_callers_make_way_for_new_ones(void **state)
{
    struct phrase oldest, newest;
    int callers[300];

    for (size_t i = 0; i < COUNT_OF(callers); i++)
        callers[i] = call(i == 0 ? &oldest : &newest);
    assert_string_equal(await_line(callers[0]), "");
    assert_int_equal(slurm_listener_claim(&listener, oldest.text), -1);
    assert_int_equal(close(slurm_listener_claim(&listener, newest.text)), 0);
    for (size_t i = 0; i < COUNT_OF(callers); i++)
        close(callers[i]);
}

static void a_port_that_is_taken_is_told_from_other_failures(void **state)
{
    struct slurm_listener other = {0};

    assert_false(slurm_listener_open(&other, loop, listener.port, listener.port, 1, &failure));
    assert_int_equal(failure.code, EADDRINUSE);
}

/* Runs slurm_dial.sh against the listener, and returns what then comes from the task's socket. */
static const char *answer_task(bool truly)
{
    char port[8], own[64], theirs[64];
    int errors[2];

    snprintf(port, sizeof port, "%u", listener.port);
    assert_int_equal(pipe(errors), 0);

    pid_t task = process_spawn(
        &(struct spawn){.arguments = (const char *const[]){"bash", "-p", "-c", slurm_dial_script,
                                                           "bash", "read -r word; echo ran $word",
                                                           "127.0.0.1", port, NULL},
                        .streams = {-1, -1, errors[1]},
                        .orphan_signal = SIGKILL},
        &failure);
    assert_ok(task > 0);
    assert_int_equal(sscanf(await_line(errors[0]), "relaycp-task:dialled %63s %63s", own, theirs),
                     2);

    int socket = slurm_listener_claim(&listener, theirs);
    assert_true(dprintf(socket, truly ? "%s\nit\n" : "x%s\n", own) > 0);
    assert_int_equal(shutdown(socket, SHUT_WR), 0);

    const char *line = await_line(socket);
    assert_int_equal(waitpid(task, NULL, 0), task);
    close(socket);
    close(errors[0]);
    close(errors[1]);
    return line;
}

static void a_task_runs_the_bootstrap_only_for_who_has_read_its_challenge(void **state)
{
    assert_string_equal(answer_task(true), "ran it");
    assert_string_equal(answer_task(false), "");
}

static int open_listener(void **state)
{
    assert_ok(loop = loop_create(&failure));
    assert_ok(slurm_listener_open(&listener, loop, 0, 0, 2, &failure));
    return 0;
}

static int close_listener(void **state)
{
    slurm_listener_close(&listener);
    loop_destroy(loop);
    return 0;
}

#define LISTENING_TEST(test) cmocka_unit_test_setup_teardown(test, open_listener, close_listener)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_jobs_own_records_count),
        cmocka_unit_test(a_node_in_two_components_gets_one_task),
        cmocka_unit_test(gpus_are_asked_for_only_if_every_node_has_one),
        cmocka_unit_test(a_nodes_rack_is_its_lowest_switch_or_its_block),
        cmocka_unit_test(the_sites_port_range_is_read),
        LISTENING_TEST(a_socket_is_claimed_once_and_only_by_its_challenge),
        LISTENING_TEST(idle_callers_make_way_for_new_ones),
        LISTENING_TEST(a_port_that_is_taken_is_told_from_other_failures),
        LISTENING_TEST(a_task_runs_the_bootstrap_only_for_who_has_read_its_challenge),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
