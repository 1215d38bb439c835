#include "weir/config/words.h"

#include "config/schema/schema.h"
#include "scalars.h"

char *config_service_setting(const struct config *config, size_t service, const char *key)
{
    struct error unused;
    const struct field *field = field_find(&service_type, key, &unused);

    return field->type->format(field->type, config,
                               field_in(field, &config->services.items[service]));
}

bool config_parse_duration(const char *text, uint32_t *ms, struct error *error)
{
    return value_parse(NULL, DURATION(0, TIMEOUT_MAX_MS), text, ms, error);
}
