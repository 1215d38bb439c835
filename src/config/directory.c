#include "weir/config/directory.h"

#include <stdlib.h>

#include "weir/base/alloc.h"

#include "key_map.h"

struct directory {
    struct key_map services, backends, rules;
};

static struct key key_of_backend(uint32_t service, const struct endpoint *endpoint)
{
    return (struct key){endpoint->addr, service << 16 | endpoint->port};
}

struct directory *directory_create(const struct config *config)
{
    struct directory *directory = xcalloc(1, sizeof(*directory));
    size_t backends = 0;

    for (size_t i = 0; i < config->services.count; i++)
        backends += config->services.items[i].backends.count;
    directory->services = key_map_create(config->services.count);
    directory->backends = key_map_create(backends);
    directory->rules = key_map_create(config->nat_rules.count);
    for (uint32_t i = 0; i < config->services.count; i++) {
        const struct config_service *service = &config->services.items[i];

        key_map_add(&directory->services, key_of_name(service->name, 0), i);
        for (uint32_t j = 0; j < service->backends.count; j++)
            key_map_add(&directory->backends,
                        key_of_backend(i, &service->backends.items[j].options.endpoint), j);
    }
    for (uint32_t i = 0; i < config->nat_rules.count; i++) {
        const struct config_nat_rule *rule = &config->nat_rules.items[i];

        key_map_add(&directory->rules, key_of_name(rule->name, rule->options.nat64), i);
    }
    return directory;
}

void directory_free(struct directory *directory)
{
    if (!directory)
        return;
    key_map_free(&directory->services);
    key_map_free(&directory->backends);
    key_map_free(&directory->rules);
    free(directory);
}

uint32_t directory_service(const struct directory *directory, const char *name)
{
    return key_map_find(&directory->services, key_of_name(name, 0));
}

uint32_t directory_backend(const struct directory *directory, uint32_t service,
                           const struct endpoint *endpoint)
{
    if (service == INDEX_NONE)
        return INDEX_NONE;
    return key_map_find(&directory->backends, key_of_backend(service, endpoint));
}

uint32_t directory_rule(const struct directory *directory, const char *name, bool nat64)
{
    return key_map_find(&directory->rules, key_of_name(name, nat64));
}
