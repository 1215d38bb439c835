/* Starts a named thread that takes no signals. */
#include "weir/base/thread.h"

#include <signal.h>
#include <string.h>

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *argument), void *argument,
                  struct error *error)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);

    int number = pthread_create(thread, NULL, run, argument);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (number != 0)
        return fail(error, "cannot start the thread %s: %s", name, strerror(number));
    pthread_setname_np(*thread, name);
    return true;
}
