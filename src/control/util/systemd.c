#include "systemd.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

#include "weir/base/clock.h"

void notify_ready(const char *status)
{
    sd_notifyf(0, "READY=1\nSTATUS=%s", status);
}

/* The time lets systemd tell this reload from an earlier one. */
void notify_reloading(void)
{
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_ns(CLOCK_MONOTONIC) / 1000);
}

void notify_stopping(void)
{
    sd_notify(0, "STOPPING=1");
}
