/* Catches the signals of faults, and passes them on. */
#include "probation.h"

#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>

#include "weir/base/alloc.h"

#define TRIED_FORMAT "%s.tried"

static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};

/* Static, as a fault may have spoiled the heap. */
static struct {
    bool begun;
    char path[PATH_MAX], tried[PATH_MAX];
    struct sigaction before[ARRAY_SIZE(faults)];
} probation;

char *probation_path(const char *path)
{
    return xasprintf(TRIED_FORMAT, path);
}

static void restore_handlers(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
        sigaction(faults[i], &probation.before[i], NULL);
}

static void on_fault(int number)
{
    rename(probation.path, probation.tried);
    restore_handlers();
    raise(number);
}

void probation_begin(const char *path)
{
    probation_end();
    snprintf(probation.path, sizeof(probation.path), "%s", path);
    snprintf(probation.tried, sizeof(probation.tried), TRIED_FORMAT, path);
    for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
        sigaction(faults[i], &(struct sigaction){.sa_handler = on_fault}, &probation.before[i]);
    probation.begun = true;
}

void probation_end(void)
{
    if (probation.begun)
        restore_handlers();
    probation.begun = false;
}
