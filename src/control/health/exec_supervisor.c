/* Runs one check's program without privileges, and leaves none of its processes behind. */
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "exec.h"

enum {
    OUTPUT_MAX = 1 << 20, /* a program that writes more waits for its time limit */
    /* Linux's usual limits, in place of the daemon's. */
    DESCRIPTORS_MAX = 1024,
    LOCKED_BYTES_MAX = 8 << 20,
    KILL_AGAIN_MS = 100,
};

struct supervisor {
    int channel, output, exits;
    const char *user;
    char *variables[EXEC_VARIABLES + 1], *command[COMMAND_WORDS_MAX + 1];
    const struct passwd *account; /* NULL to stay who we are */
    pid_t program;
    char said[HEALTH_CAUSE_SIZE]; /* the start of its output */
    size_t said_size;
    struct exec_report *report; /* shared with the program's process, until that executes it */
};

/* Here and below, false means that the check is over. */
static bool cannot(struct supervisor *self, const char *verb, const char *object, const char *why)
{
    probe_conclude(&self->report->result, OUTCOME_UNTRIED, "cannot %s %.48s: %s", verb, object,
                   why);
    return false;
}

static bool read_request(struct supervisor *self)
{
    static char request[EXEC_REQUEST_MAX + 1];
    ssize_t size = recv(self->channel, request, EXEC_REQUEST_MAX, MSG_TRUNC);

    if (size <= 0 || size > EXEC_REQUEST_MAX)
        return cannot(self, "run", "the program", "its command is too long");

    char *at = request + strlen(request) + 1;

    self->user = request;
    for (size_t i = 0; at < request + size && i < EXEC_VARIABLES + COMMAND_WORDS_MAX; i++) {
        *(i < EXEC_VARIABLES ? &self->variables[i] : &self->command[i - EXEC_VARIABLES]) = at;
        at += strlen(at) + 1;
    }
    return self->command[0] || cannot(self, "run", "the program", "it has no name");
}

static bool find_account(struct supervisor *self)
{
    bool is_root = !getuid() || !geteuid();

    if (!*self->user && !is_root)
        return true;
    self->user = *self->user ? self->user : "nobody";
    self->account = getpwnam(self->user);
    if (!self->account)
        return cannot(self, "run as", self->user, "there is no such user");
    if (!self->account->pw_uid)
        return cannot(self, "run as", self->user, "that is root");
    if (!is_root && self->account->pw_uid == geteuid())
        self->account = NULL;
    return true;
}

/* Ambient capabilities, which a weir that is not root may have, go with the others. */
static bool drop_privileges(const struct passwd *account)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    if (account && (initgroups(account->pw_name, account->pw_gid) != 0 ||
                    setresgid(account->pw_gid, account->pw_gid, account->pw_gid) != 0 ||
                    setresuid(account->pw_uid, account->pw_uid, account->pw_uid) != 0))
        return false;
    return syscall(SYS_capset, &header, none) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

static void lower_limit(int resource, rlim_t most)
{
    struct rlimit limit = {0};

    getrlimit(resource, &limit);
    setrlimit(resource, &(struct rlimit){MIN(limit.rlim_cur, most), MIN(limit.rlim_max, most)});
}

static void become_program(struct supervisor *self, int output)
{
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    lower_limit(RLIMIT_NOFILE, DESCRIPTORS_MAX);
    lower_limit(RLIMIT_MEMLOCK, LOCKED_BYTES_MAX);
    if (!drop_privileges(self->account)) {
        cannot(self, "run as", self->user, strerror(errno));
        return;
    }
    closefrom(STDERR_FILENO + 1);
    environ = self->variables;
    if (chdir("/") == 0)
        execvp(self->command[0], self->command);
    cannot(self, "run", self->command[0], strerror(errno));
}

static bool start_program(struct supervisor *self)
{
    sigset_t exits;
    int ends[2];

    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    sigprocmask(SIG_BLOCK, &exits, NULL);
    self->exits = signalfd(-1, &exits, SFD_NONBLOCK);
    /* What the program leaves running becomes our child, and not init's. */
    if (self->exits < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 || pipe(ends) != 0 ||
        (self->program = fork()) < 0)
        return cannot(self, "run", self->command[0], strerror(errno));
    if (!self->program) {
        become_program(self, ends[1]);
        _exit(EXIT_FAILURE);
    }
    close(ends[1]);
    self->output = ends[0];
    fcntl(self->output, F_SETFL, O_NONBLOCK);
    /* With its effective id we can signal it without CAP_KILL, whereas it cannot signal us. */
    if (self->account && seteuid(self->account->pw_uid) != 0)
        cannot(self, "run as", self->user, strerror(errno));
    return true;
}

/* False if no more is to be read. */
static bool read_output(struct supervisor *self)
{
    char data[4096];
    ssize_t size = read(self->output, data, sizeof(data));

    for (ssize_t i = 0; i < size && self->said_size + i < sizeof(self->said) - 1; i++)
        self->said[self->said_size + i] = data[i];
    self->said_size += MAX(size, 0);
    return size != 0 && self->said_size < OUTPUT_MAX;
}

static void await_exit_of_any(const struct supervisor *self, int ms)
{
    struct signalfd_siginfo unused;

    poll(&(struct pollfd){self->exits, POLLIN, 0}, 1, ms);
    while (read(self->exits, &unused, sizeof(unused)) > 0)
        continue;
}

/* It is not reaped yet, so that no other process can get the id of its group. */
static bool await_program(struct supervisor *self, siginfo_t *end)
{
    enum { CHANNEL, OUTPUT, EXITS, WATCHED };
    struct pollfd watched[WATCHED] = {[CHANNEL] = {self->channel, POLLIN, 0},
                                      [OUTPUT] = {self->output, POLLIN, 0},
                                      [EXITS] = {self->exits, POLLIN, 0}};

    while (!end->si_pid) {
        if ((poll(watched, WATCHED, -1) < 0 && errno != EINTR) || watched[CHANNEL].revents)
            return false;
        if (watched[OUTPUT].revents && !read_output(self))
            watched[OUTPUT].fd = -1;
        await_exit_of_any(self, 0);
        waitid(P_PID, self->program, end, WEXITED | WNOHANG | WNOWAIT);
    }
    read_output(self);
    return true;
}

/* Its first line, without what could pass for more in a log or on a terminal. */
static const char *first_line(char *text)
{
    text += strspn(text, " \t\r\n");
    text[strcspn(text, "\r\n")] = '\0';
    for (char *at = text; *at; at++)
        if (!isascii(*at) || !isprint(*at))
            *at = '?';
    return text;
}

/* A program does not say whether it has reached the backend, so the path is judged as for silence.
 */
static void judge(struct supervisor *self, const siginfo_t *end)
{
    const char *line = first_line(self->said);

    if (self->report->result.outcome != OUTCOME_PENDING)
        return;
    self->report->exited = end->si_code == CLD_EXITED;
    self->report->status = end->si_status;
    probe_conclude(&self->report->result, OUTCOME_SILENT, "%s %d%s%s",
                   self->report->exited ? "exit status" : "killed by signal", end->si_status,
                   *line ? ": " : "", line);
}

/* Only our own children can be waited for. Unlike /proc's lists of them, this is in every kernel.
 */
static void kill_children(void)
{
    DIR *processes = opendir("/proc");

    for (struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

        if (pid > 0 && waitid(P_PID, pid, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT) == 0)
            kill(pid, SIGKILL);
    }
    if (processes)
        closedir(processes);
}

/* Those that have left its group become our children one generation after another. */
static void end_processes(const struct supervisor *self)
{
    kill(-self->program, SIGKILL);
    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) >= 0;) {
        if (reaped)
            continue;
        kill_children();
        await_exit_of_any(self, KILL_AGAIN_MS);
    }
}

void exec_supervise(int channel)
{
    struct supervisor self = {
        .channel = channel,
        .report = mmap(NULL, sizeof(struct exec_report), PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS, -1, 0),
    };
    siginfo_t end = {0};

    if (self.report == MAP_FAILED)
        return;
    if (read_request(&self) && find_account(&self) && start_program(&self)) {
        if (await_program(&self, &end))
            judge(&self, &end);
        end_processes(&self);
    }
    if (self.report->result.outcome != OUTCOME_PENDING)
        send(channel, self.report, sizeof(*self.report), MSG_NOSIGNAL);
}
