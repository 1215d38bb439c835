/* Tells systemd how the daemon is doing. Without $NOTIFY_SOCKET these do nothing. */
#pragma once

/* After the start, and after every reload. `status` is for `systemctl status`. */
void notify_ready(const char *status);
void notify_reloading(void);
void notify_stopping(void);
