#include "carry_over.h"

/* NULL if there is none. */
static struct config_backend *backend_in(const struct config *config,
                                         const struct directory *directory, uint32_t service,
                                         const struct endpoint *endpoint)
{
    uint32_t index = directory_backend(directory, service, endpoint);

    return index == INDEX_NONE ? NULL : &config->services.items[service].backends.items[index];
}

bool drained_by_command(const char *service, const struct config_backend *backend,
                        const struct config *on_disk, const struct directory *in_file)
{
    if (!backend->drain)
        return false;

    const struct config_backend *written = backend_in(
        on_disk, in_file, directory_service(in_file, service), &backend->options.endpoint);

    return !written || !written->drain;
}

void carry_over(struct config *next, const struct config *running, const struct config *on_disk)
{
    struct directory *in_next = directory_create(next), *in_file = directory_create(on_disk);

    for (size_t i = 0; i < running->services.count; i++) {
        const struct config_service *before = &running->services.items[i];
        uint32_t index = directory_service(in_next, before->name);

        if (index == INDEX_NONE)
            continue;

        struct config_service *after = &next->services.items[index];

        after->under_attack = before->under_attack && after->options.synproxy == SYNPROXY_AUTO;
        for (size_t j = 0; j < before->backends.count; j++) {
            const struct config_backend *was = &before->backends.items[j];
            struct config_backend *now = backend_in(next, in_next, index, &was->options.endpoint);

            if (!now)
                continue;
            if (after->health.type != HEALTH_NONE) {
                now->failed = was->failed;
                now->passed = was->passed;
                now->unreachable = was->unreachable;
            }
            now->drain |= drained_by_command(before->name, was, on_disk, in_file);
        }
    }
    directory_free(in_next);
    directory_free(in_file);
}
