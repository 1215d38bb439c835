/* The daemon's side of `exec` checks: starts the runner, and hands it requests. */
#include "exec.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "weir/base/buffer.h"
#include "weir/control/exec_runner.h"

/* In a session of its own, so that a Ctrl-C leaves it time to end the programs. */
static int spawn_runner(pid_t *pid, int channel)
{
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t signals;

    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, channel, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_RDWR, 0);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    /* Even after an upgrade has replaced the file, this is the program that speaks our requests. */
    int error = posix_spawn(pid, "/proc/self/exe", &files, &attributes,
                            (char *[]){EXEC_RUNNER_NAME, NULL}, environ);

    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

static bool start_runner(struct exec_runner *runner)
{
    int ends[2];
    pid_t pid;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return false;

    int error = spawn_runner(&pid, ends[1]);

    close(ends[1]);
    if (error)
        close(ends[0]);
    else
        *runner = (struct exec_runner){pid, ends[0]};
    errno = error;
    return !error;
}

void exec_runner_stop(struct exec_runner *runner)
{
    if (!runner->pid)
        return;
    close(runner->fd);
    kill(runner->pid, SIGKILL);
    waitpid(runner->pid, NULL, 0);
    *runner = (struct exec_runner){0};
}

static bool pass_descriptor(int over, int fd)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){"", 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);

    *header = (struct cmsghdr){CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &fd, sizeof(fd));
    return sendmsg(over, &message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

/* A runner that has died is replaced. */
static bool hand_over(struct exec_runner *runner, int channel)
{
    if (runner->pid && pass_descriptor(runner->fd, channel))
        return true;
    if (runner->pid && errno != EPIPE && errno != ECONNRESET)
        return false;
    exec_runner_stop(runner);
    return start_runner(runner) && pass_descriptor(runner->fd, channel);
}

static bool skip(const char **text, const char *start)
{
    bool found = strncmp(*text, start, strlen(start)) == 0;

    *text += found ? strlen(start) : 0;
    return found;
}

/* The service's name is left out: a command chooses it, and a word may be a shell's script. */
static void write_word(FILE *out, const char *word, const struct endpoint *target)
{
    while (*word) {
        if (skip(&word, COMMAND_ADDRESS))
            fputs(addr_text(&target->addr).text, out);
        else if (skip(&word, COMMAND_PORT))
            fprintf(out, "%u", target->port);
        else
            fputc(*word++, out);
    }
    fputc('\0', out);
}

static bool send_request(int fd, const struct config_health *settings, const char *service,
                         const struct endpoint *target)
{
    struct buffer buffer;

    buffer_open(&buffer);
    fprintf(buffer.out, "%s%c", settings->user ? settings->user : "", 0);
    fprintf(buffer.out, "PATH=" EXEC_PATH "%cWEIR_SERVICE=%s%cWEIR_ADDRESS=%s%cWEIR_PORT=%u%c", 0,
            service, 0, addr_text(&target->addr).text, 0, target->port, 0);
    for (size_t i = 0; i < settings->command.count; i++)
        write_word(buffer.out, settings->command.items[i], target);

    size_t size = ftell(buffer.out);
    char *request = buffer_close(&buffer);
    bool sent = send(fd, request, size, MSG_NOSIGNAL) >= 0;

    free(request);
    return sent;
}

int exec_start(struct exec_runner *runner, const struct config_health *settings,
               const char *service, const struct endpoint *target)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) != 0)
        return -1;

    bool started = send_request(ends[0], settings, service, target) && hand_over(runner, ends[1]);
    int error = errno;

    close(ends[1]);
    if (!started)
        close(ends[0]);
    errno = error;
    return started ? ends[0] : -1;
}

bool exec_read(const struct config_health *settings, const char *data, size_t size,
               struct probe_result *result)
{
    struct exec_report report;

    if (size != sizeof(report))
        return probe_conclude(result, OUTCOME_UNTRIED,
                              "cannot run the program: its supervisor has died");
    memcpy(&report, data, sizeof(report));
    for (size_t i = 0; report.exited && i < settings->exit_status.count; i++)
        if (port_range_has(settings->exit_status.items[i], report.status))
            return probe_conclude(result, OUTCOME_PASSED, "passed");
    *result = report.result;
    return true;
}
