/* Any ipvsadm listing or keepalived.conf is refused with a cause, or gives a file that loads. */
#include <glob.h>
#include <sys/mman.h>
#include <unistd.h>

#include "weir/config/import.h"

#include "mutate_text.h"
#include "promises.h"

static int input;
static char *input_path;

/* In place of libc's, so that `include` finds the input itself, one sample, or nothing. */
int glob(const char *pattern, int flags __attribute__((unused)),
         int (*errfunc)(const char *, int) __attribute__((unused)), glob_t *pglob)
{
    static char *sample = "tests/cli/samples/keepalived.conf";

    pglob->gl_pathv = strstr(pattern, "other") ? &sample : &input_path;
    pglob->gl_pathc = strstr(pattern, "other") || strstr(basename(pattern), "self");
    return pglob->gl_pathc ? 0 : GLOB_NOMATCH;
}

void globfree(glob_t *pglob __attribute__((unused)))
{
}

int LLVMFuzzerInitialize(int *argc __attribute__((unused)), char ***argv __attribute__((unused)))
{
    input = memfd_create("input", 0);
    input_path = xasprintf("/proc/self/fd/%d", input);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct diagnostics diagnostics = {0};

    REQUIRE(ftruncate(input, 0) == 0 && pwrite(input, data, size, 0) == (ssize_t)size, "%m");

    char *text = config_import(input_path, &diagnostics);

    /* Loading its own result is the import's last resort, for limits that span the whole file. */
    for (size_t i = 0; i < diagnostics.errors.count; i++) {
        const char *cause = diagnostics.errors.items[i];

        REQUIRE(!strstr(cause, "the new file") || strstr(cause, "more than the limit"), "%s",
                cause);
    }
    require_sound_diagnostics(&diagnostics, !text);
    if (text)
        config_free(require_loadable(text));
    free(text);
    return 0;
}
