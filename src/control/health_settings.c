#include "health_settings.h"

#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"

struct config_health health_settings_copy(const struct config_health *settings)
{
    struct config_health copy = *settings;

    copy.path = settings->path ? xstrdup(settings->path) : NULL;
    copy.host = settings->host ? xstrdup(settings->host) : NULL;
    copy.status.items =
        xmemdup(settings->status.items, settings->status.count, sizeof(struct port_range));
    copy.send.data = xmemdup(settings->send.data, settings->send.size, 1);
    copy.expect.data = xmemdup(settings->expect.data, settings->expect.size, 1);
    return copy;
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_items(const void *a, size_t a_count, const void *b, size_t b_count, size_t size)
{
    return a_count == b_count && (!a_count || memcmp(a, b, a_count * size) == 0);
}

bool health_settings_equal(const struct config_health *a, const struct config_health *b)
{
    return a->type == b->type && a->interval_ms == b->interval_ms &&
           a->timeout_ms == b->timeout_ms && a->rise == b->rise && a->fall == b->fall &&
           a->port == b->port && same_text(a->path, b->path) && same_text(a->host, b->host) &&
           same_items(a->status.items, a->status.count, b->status.items, b->status.count,
                      sizeof(struct port_range)) &&
           same_items(a->send.data, a->send.size, b->send.data, b->send.size, 1) &&
           same_items(a->expect.data, a->expect.size, b->expect.data, b->expect.size, 1);
}

void health_settings_free(struct config_health *settings)
{
    free(settings->path);
    free(settings->host);
    free(settings->status.items);
    free(settings->send.data);
    free(settings->expect.data);
}
