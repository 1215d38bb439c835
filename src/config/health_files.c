/* Looks for the programs and the `ca-file`s of health checks. */
#include "weir/config/health_files.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"

#include "config/yaml/report.h"

/* NULL if nothing is known against it. Whoever checks may have fewer rights than weir. */
static const char *fault_of(const char *path, bool is_program)
{
    struct stat status;

    if (stat(path, &status) != 0)
        return errno == ENOENT || errno == ENOTDIR ? "does not exist" : NULL;
    if (S_ISDIR(status.st_mode))
        return "is a directory";
    return is_program && !(status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)) ? "is not executable"
                                                                           : NULL;
}

static const char *fault_of_program(const char *program)
{
    char path[PATH_MAX];

    if (*program == '/')
        return fault_of(program, true);
    for (const char *at = EXEC_PATH; *at; at += *at == ':') {
        int size = (int)strcspn(at, ":");

        snprintf(path, sizeof(path), "%.*s/%s", size, at, program);
        if (!fault_of(path, true))
            return NULL;
        at += size;
    }
    return "is not in " EXEC_PATH;
}

static bool has_files(const struct config_health *health, struct error *error)
{
    const char *program = health->type == HEALTH_EXEC ? health->command.items[0] : NULL;
    const char *fault = program && !strstr(program, "$(") ? fault_of_program(program) : NULL;

    if (fault)
        return fail(error, "its program %s %s", quote(program).text, fault);
    fault = health->ca_file ? fault_of(health->ca_file, false) : NULL;
    return !fault || fail(error, "its ca-file %s %s", quote(health->ca_file).text, fault);
}

static bool backend_has_files(const struct config_backend *backend, struct error *error)
{
    return !backend->health.count || has_files(backend->health.items, error);
}

void config_warn_of_health_files(const struct config *config, struct lines *warnings)
{
    for (size_t i = 0; i < config->services.count; i++) {
        const struct config_service *service = &config->services.items[i];
        struct error error;
        bool sound = has_files(&service->health, &error);

        for (size_t j = 0; sound && j < service->backends.count; j++)
            sound = backend_has_files(&service->backends.items[j], &error);
        for (size_t j = 0; sound && j < service->dns_backends.count; j++)
            sound = backend_has_files(&service->dns_backends.items[j].settings, &error);
        if (sound)
            continue;
        make_printable(error.text);
        *APPEND(*warnings) = xasprintf("warning: service %s: a check cannot run here: %s",
                                       service->name, error.text);
    }
}
