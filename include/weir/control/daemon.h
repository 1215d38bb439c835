/* The control core: what `weir run` does. */
#pragma once

/* Runs until SIGTERM or SIGINT, and returns the exit status. */
int daemon_run(const char *config_path);
