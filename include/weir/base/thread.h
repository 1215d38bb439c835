/* Threads beside the control core's own. They share its CPU, and leave signals to it. */
#pragma once

#include <pthread.h>

#include "weir/base/error.h"

/* The name has at most 15 bytes. */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *argument), void *argument,
                  struct error *error);
