/* Copying, changing, comparing and writing a checked configuration. */
#pragma once

#include "weir/base/error.h"
#include "weir/config/load.h"

/* Shares only the prefix tables with the original, so either may be changed or freed. */
struct config *config_copy(const struct config *config);

/* For settings that must outlast their configuration. A zeroed one may be compared and freed. */
struct config_health config_health_copy(const struct config_health *health);
bool config_health_equal(const struct config_health *a, const struct config_health *b);
void config_health_free(struct config_health *health);
/* False if an `exec` check of the draft has a command and user that none of the file's has. */
bool config_runs_only_programs_of(const struct config *draft, const struct config *file,
                                  struct error *error);

/* YAML that loads back to an equal configuration, without the defaults. The caller frees it. */
char *config_dump(const struct config *config);

/* One line, with only the start of each long list. The caller frees it. */
char *config_firewall_rule_text(const struct config *config, size_t index);

/* Printable lines such as `service web: backend 10.0.0.1:80: added`. None if the two are equal. */
struct lines config_diff(const struct config *before, const struct config *after);
/* Likewise for two states of one of the service's backends. */
struct lines config_diff_backend(const char *service, const struct config_backend *before,
                                 const struct config_backend *after);
bool config_equal(const struct config *a, const struct config *b);

/* These give NULL, and name the cause, when there is none. */
struct config_service *config_find_service(const struct config *config, const char *name,
                                           struct error *error);
struct config_nat_rule *config_find_rule(const struct config *config, const char *name,
                                         struct error *error);
/* An address without a port will do where only one backend has that address. */
struct config_backend *config_find_backend(const struct config_service *service,
                                           const char *address, struct error *error);

/*
 * Each of these runs the checks that a file gets, and changes nothing if it returns false.
 * `text` is YAML or JSON: what would follow the service's name, or a backend's dash, in a file.
 * What is added goes last in its list.
 */
bool config_add_service(struct config *config, const char *name, const char *text,
                        struct error *error);
bool config_remove_service(struct config *config, const char *name, struct error *error);
bool config_add_backend(struct config *config, const char *service, const char *text,
                        struct error *error);
bool config_remove_backend(struct config *config, const char *service, const char *address,
                           struct error *error);
/*
 * An entry is an address, which keeps the settings that it has, or a backend in braces as a file
 * gives it, which has just those settings.
 */
bool config_set_backends(struct config *config, const char *service, const char *const *entries,
                         size_t count, struct error *error);

/* The duration `default` unsets the timeout. */
bool config_set_timeout(struct timeouts *timeouts, const char *key, const char *duration,
                        struct error *error);
/* Such as `udp/53`. The caller frees it. */
char *config_port_timeout_key(const struct port_timeout *timeout);
