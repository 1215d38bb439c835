/* The process that starts the programs of `exec` checks. It is weir's own program, run anew. */
#pragma once

/* Its argv[0]. */
#define EXEC_RUNNER_NAME "weir-exec"

/* Serves the daemon on standard input, until that is closed. */
_Noreturn void exec_runner_main(void);
