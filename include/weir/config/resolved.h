/*
 * Backends from DNS. A name's records are run-time state that copies of a configuration carry
 * along, and config_resolve() makes backends of them. Nothing here asks a resolver.
 */
#pragma once

#include "weir/config/model.h"

enum { DNS_NAME_MAX = 253, DNS_RECORDS_MAX = 4096 /* of one name */ };

/* The `host` of an address that is not in the name's answer, but serves until one of those can. */
enum { HOST_INHERITED = 0 };

static inline bool dns_record_stands_in(const struct dns_record *record)
{
    return record->host == HOST_INHERITED && !record->left_ms;
}

struct dns_name {
    char text[DNS_NAME_MAX + 2]; /* in lower case; a final dot stays */
    uint16_t port;               /* or 0 */
    bool is_srv;
};

/* Takes NAME or NAME:PORT. */
bool dns_name_parse(const char *text, struct dns_name *name);

/* NULL if the service has no such name. */
struct config_dns_backend *config_find_dns_backend(const struct config_service *service,
                                                   const char *dns);

bool config_takes_family(const struct config *config, const struct config_service *service,
                         enum family family);
/* Whether a file could give the service this backend. */
bool config_takes_backend(const struct config *config, const struct config_service *service,
                          const struct endpoint *endpoint);

/* Leaves the backends that the file or a command has given. */
void config_unresolve(struct config *config);
/* Follows those with one for each record that its service takes and does not have yet. */
void config_resolve(struct config *config);
/* After that: appends those that the service takes and lacks, and says how many. */
size_t config_add_leavers(const struct config *config, struct config_service *service,
                          const struct config_backend *leavers, size_t count);

/* The copy can be appended to. */
struct dns_records dns_records_copy(const struct dns_records *records);
