/* Keeps a command, which may come from another node, from choosing what program weir runs. */
#include <string.h>

#include "weir/config/edit.h"

#include "config/schema/schema.h"

struct program {
    const struct config_health *check;
    const char *service;
};

struct programs {
    struct program *items;
    size_t count;
};

static void add_program(struct programs *programs, const struct config_service *service,
                        const struct config_health *check)
{
    if (check->type == HEALTH_EXEC)
        *APPEND(*programs) = (struct program){check, service->name};
}

/* Any other backend has its settings from a name, or from a configuration that was admitted. */
static void add_own_program(struct programs *programs, const struct config_service *service,
                            const struct config_backend *backend)
{
    if (backend->health.count && config_backend_is_declared(backend))
        add_program(programs, service, backend->health.items);
}

static struct programs programs_of(const struct config *config)
{
    struct programs programs = {0};

    for (size_t i = 0; i < config->services.count; i++) {
        const struct config_service *service = &config->services.items[i];

        add_program(&programs, service, &service->health);
        for (size_t j = 0; j < service->backends.count; j++)
            add_own_program(&programs, service, &service->backends.items[j]);
        for (size_t j = 0; j < service->dns_backends.count; j++)
            add_own_program(&programs, service, &service->dns_backends.items[j].settings);
    }
    return programs;
}

static int compare_programs(const void *left, const void *right)
{
    const struct config_health *a = ((const struct program *)left)->check;
    const struct config_health *b = ((const struct program *)right)->check;
    int order = (int)a->command.count - (int)b->command.count;

    for (size_t i = 0; !order && i < a->command.count; i++)
        order = strcmp(a->command.items[i], b->command.items[i]);
    return order ? order : strcmp(a->user ? a->user : "", b->user ? b->user : "");
}

bool config_runs_only_programs_of(const struct config *draft, const struct config *file,
                                  struct error *error)
{
    struct programs wanted = programs_of(draft), allowed = {0};
    bool known = true;

    if (wanted.count)
        allowed = programs_of(file);
    SORT(allowed, compare_programs);
    for (size_t i = 0; known && i < wanted.count; i++)
        known = (allowed.count && bsearch(&wanted.items[i], allowed.items, allowed.count,
                                          sizeof(struct program), compare_programs)) ||
                fail(error,
                     "service %s: only the configuration file can name what an exec check runs; "
                     "write this command and user there, and reload",
                     quote(wanted.items[i].service).text);
    free(wanted.items);
    free(allowed.items);
    return known;
}
