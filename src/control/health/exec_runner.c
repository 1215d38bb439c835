/* The runner: forks a supervisor for each socket that the daemon passes to it. */
#include "weir/control/exec_runner.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "exec.h"

/* A supervisor outlasts its check while the program cannot be killed, as on a dead disk. */
enum { SUPERVISORS_MAX = 2 * EXECS_MAX };

static atomic_int supervisors;

static void reap(int number)
{
    int error = errno;

    (void)number;
    while (waitpid(-1, NULL, WNOHANG) > 0)
        supervisors--;
    errno = error;
}

/* False once the daemon has gone. `channel` is -1 if the kernel could not pass it. */
static bool receive_channel(int *channel)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(*channel))];
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};

    if (recvmsg(STDIN_FILENO, &message, MSG_CMSG_CLOEXEC) <= 0)
        return false;

    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);

    *channel = -1;
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(channel, CMSG_DATA(header), sizeof(*channel));
    return true;
}

static void refuse(int channel, const char *why)
{
    struct exec_report report = {0};

    /* With the request unread, closing would reset the socket and lose the answer. */
    recv(channel, NULL, 0, 0);
    probe_conclude(&report.result, OUTCOME_UNTRIED, "cannot run the program: %s", why);
    send(channel, &report, sizeof(report), MSG_NOSIGNAL);
}

static void fork_supervisor(int channel)
{
    pid_t pid = fork();

    if (pid < 0) {
        refuse(channel, strerror(errno));
    } else if (pid > 0) {
        supervisors++;
    } else {
        signal(SIGCHLD, SIG_DFL);
        /* That is /dev/null. The daemon must see the runner's death, and no program its socket. */
        dup2(STDOUT_FILENO, STDIN_FILENO);
        exec_supervise(channel);
        _exit(EXIT_SUCCESS);
    }
}

void exec_runner_main(void)
{
    prctl(PR_SET_NAME, EXEC_RUNNER_NAME);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = reap, .sa_flags = SA_RESTART}, NULL);
    for (int channel; receive_channel(&channel);) {
        if (channel < 0)
            continue;
        if (supervisors < SUPERVISORS_MAX)
            fork_supervisor(channel);
        else
            refuse(channel, "too many earlier ones have not ended");
        close(channel);
    }
    _exit(EXIT_SUCCESS);
}
