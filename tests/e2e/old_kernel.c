/*
 * old_kernel [--container] COMMAND...: runs the command, and all that it starts, under a seccomp
 * filter that gives the answers of Linux 3.10 to newer system calls, flags and options. uname then
 * tells of a 2.6 kernel, which is as near as it can be set.
 *
 * With --container, a newer call fails with EPERM, as under the filter of an old container runtime.
 *
 * A filter sees only a call's number and arguments. So /proc, TCP_INFO and the file systems remain
 * those of the real kernel.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/personality.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    LAST_CALL = SYS_finit_module,
    CLONE3 = 435,
    TMPFILE_BIT = 020000000,
    NUMBER = -1, /* In place of an argument's index, it means the number of the call. */
    CONDITIONS_MAX = 3,
};

/* It holds if the argument's bits under `mask` make a number from `lowest` to `highest`. */
struct condition {
    int argument;
    uint32_t mask, lowest, highest;
};

/* A call fails with `code` if all conditions hold. Those that are not needed have no mask. */
struct rule {
    int code;
    struct condition conditions[CONDITIONS_MAX];
};

/* clang-format off */
#define BETWEEN(argument, lowest, highest) {argument, UINT32_MAX, lowest, highest}
#define ABOVE(argument, value) BETWEEN(argument, (value) + 1, INT32_MAX)
#define IS(argument, value) BETWEEN(argument, value, value)
#define HAS_ANY(argument, bits) {argument, bits, 1, UINT32_MAX}
#define CALL(name) IS(NUMBER, SYS_##name)
/* clang-format on */

static const struct rule old_flags[] = {
#ifdef SYS_open
    {EISDIR, {CALL(open), HAS_ANY(1, TMPFILE_BIT)}},
#endif
    {EISDIR, {CALL(openat), HAS_ANY(2, TMPFILE_BIT)}},
    {EINVAL, {CALL(fcntl), BETWEEN(1, 36, 38)}}, /* These are the locks of an open file. */
    {EINVAL, {CALL(fcntl), ABOVE(1, F_GETPIPE_SZ)}},
    {EINVAL, {CALL(madvise), IS(2, 8)}}, /* This is MADV_FREE. */
    {EINVAL, {CALL(madvise), BETWEEN(2, 18, 99)}},
    {EINVAL, {CALL(prctl), ABOVE(0, PR_GET_TID_ADDRESS)}},
    {EINVAL, {CALL(waitid), ABOVE(0, 2)}},
    {EOPNOTSUPP, {CALL(fallocate), ABOVE(1, 3)}},
    {ENOPROTOOPT, {CALL(setsockopt), IS(1, IPPROTO_TCP), ABOVE(2, 24)}},
    {ENOPROTOOPT, {CALL(getsockopt), IS(1, IPPROTO_TCP), ABOVE(2, 24)}},
    {ENOPROTOOPT, {CALL(setsockopt), IS(1, SOL_SOCKET), ABOVE(2, 45)}},
    {ENOPROTOOPT, {CALL(getsockopt), IS(1, SOL_SOCKET), ABOVE(2, 45)}},
};

static struct sock_filter program[BPF_MAXINSNS];
static unsigned short length;

static void emit(uint16_t operation, uint32_t value, unsigned if_true, unsigned if_false)
{
    program[length++] = (struct sock_filter){operation, (uint8_t)if_true, (uint8_t)if_false, value};
}

/* A condition takes four instructions, and jumps past the rule's last one unless it holds. */
static void emit_rule(const struct rule *rule)
{
    unsigned count = 0;

    while (count < CONDITIONS_MAX && rule->conditions[count].mask)
        count++;
    for (unsigned i = 0; i < count; i++) {
        const struct condition *condition = &rule->conditions[i];
        size_t offset = condition->argument == NUMBER
                            ? offsetof(struct seccomp_data, nr)
                            : offsetof(struct seccomp_data, args) + 8 * (size_t)condition->argument;
        unsigned rest = 4 * (count - i - 1) + 1;

        emit(BPF_LD | BPF_W | BPF_ABS, (uint32_t)offset, 0, 0);
        emit(BPF_ALU | BPF_AND | BPF_K, condition->mask, 0, 0);
        emit(BPF_JMP | BPF_JGE | BPF_K, condition->lowest, 0, rest + 1);
        emit(BPF_JMP | BPF_JGT | BPF_K, condition->highest, rest, 0);
    }
    emit(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (uint32_t)rule->code, 0, 0);
}

/* Root need not give up set-id programs, which some tests run. */
static bool install_filter(void)
{
    return (geteuid() == 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0) &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){length, program}) == 0;
}

int main(int count, char **arguments)
{
    bool is_container = count > 1 && strcmp(arguments[1], "--container") == 0;
    char **command = arguments + 1 + is_container;

    if (!*command) {
        fputs("usage: old_kernel [--container] COMMAND...\n", stderr);
        return 2;
    }
    /* With any other answer, no program can start a thread under glibc 2.34 or later. */
    emit_rule(&(struct rule){ENOSYS, {IS(NUMBER, CLONE3)}});
    emit_rule(&(struct rule){is_container ? EPERM : ENOSYS, {ABOVE(NUMBER, LAST_CALL)}});
    for (size_t i = 0; i < sizeof old_flags / sizeof *old_flags; i++)
        emit_rule(&old_flags[i]);
    emit(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0, 0);
    if (syscall(SYS_personality, PER_LINUX | UNAME26) >= 0 && install_filter())
        execvp(*command, command);
    perror(*command);
    return 127;
}
