/*
 * What the files of the import share: the tree of statements, the notes and the converters.
 *
 * Both input formats become one tree of statements in keepalived's vocabulary. Converting marks
 * the statements that it uses, so whatever is left unmarked is exactly what must be reported.
 */
#pragma once

#include <stdio.h>

#include "config/check/check.h"

enum {
    IMPORT_FILES_MAX = 20000, /* and include lines that match none */
    IMPORT_INCLUDE_DEPTH_MAX = 8,
    IMPORT_BLOCK_DEPTH_MAX = 16,
    IMPORT_LINE_MAX = 16384, /* bytes */
    IMPORT_WORDS_MAX = 4000000,
    IMPORT_NOTES_MAX = 250000,
    IMPORT_ADDRESSES_MAX = 1000000, /* from groups, counted for each service that names one */
};

#define COMMENT_MARKS "#!"

enum import_format { IMPORT_KEEPALIVED, IMPORT_IPVSADM, IMPORT_IPVSADM_LISTING };

struct statement {
    uint32_t line;      /* counted on through included files */
    struct lines words; /* never empty, but for the root */
    char *spelling;     /* how the input put it, if not as `words` */
    bool used, skipped;
    bool overridden; /* by a later one of its kind */
    LIST(struct statement *) children;
};

/* The lines after `base` are this file's, up to the next file's base. */
struct import_source {
    char *path;
    uint32_t base;
};

/* A line with a character that only looks like ASCII, is invisible or is not UTF-8. */
struct lookalike {
    uint32_t line;
    struct quoted text;
    const char *advice;
};

/* An interface that VRRP instances name. Ids and addresses are zero where they give none. */
struct imported_port {
    const char *name; /* a statement's word */
    uint32_t ids[FAMILIES];
    struct addr sources[FAMILIES], peers[FAMILIES];
    struct addr virtuals[VRRP_ADDRESSES_MAX];
    uint32_t virtual_count;
};

struct import {
    struct statement root;
    bool from_ipvsadm;
    void *index; /* a tsearch() tree of the things that others refer to */
    LIST(struct import_source) sources;
    uint32_t line_count;
    size_t bytes_read, words_read, addresses_read, backend_count, listen_count;
    LIST(struct remark) notes;
    LIST(struct lookalike) lookalikes; /* by line, and noted last */
    struct remark refusal;             /* once it has a cause, all work stops */
    LIST(struct imported_port) ports;
    struct config *config;
};

/* Whether there is room for one more after so many. If not, the import is refused. */
bool import_may_note(struct import *import, uint32_t line, size_t count);
/* Takes over `cause`. Returns false, to report and leave in one line. */
bool import_add_note(struct import *import, uint32_t line, char *cause);
#define note(import, line, ...) import_add_note(import, line, xasprintf(__VA_ARGS__))
/* Keeps a statement, and all that it holds, from being noted. */
void mark_used(struct statement *statement);
/* Says that a statement is left out, with all that it holds, and why. */
bool import_skip(struct import *import, struct statement *statement, const char *why);

/* False if `amount` is past the limit, which refuses the whole import, or after a refusal. */
bool import_within(struct import *import, uint32_t line, size_t amount, size_t limit,
                   const char *what);
/* Counts addresses that come from a group. */
bool import_spend(struct import *import, const struct statement *statement, size_t addresses);
/* Adds the refusal to the errors, or else the notes to the warnings. */
void import_deliver(struct import *import, struct diagnostics *diagnostics);
/* Notes every statement that nothing has used. */
void note_unused(struct import *import, const struct statement *parent);

/* Gives a file's text and the number that its lines count from, or NULL and a cause. */
char *import_read(struct import *import, const char *path, uint32_t *base, struct report *report);

struct statement *statement_add(struct statement *parent, uint32_t line, const char *keyword);
void statement_add_word(struct statement *statement, const char *text);
void statement_free(struct statement *statement);
/* Empty past the last word. */
const char *statement_word(const struct statement *statement, size_t index);
/* `keywords` are spellings of one thing, with spaces between them. */
bool is_one_of(const char *text, const char *keywords);
/* Marks and gives the last child with such a keyword, or NULL. */
struct statement *statement_take(const struct statement *parent, const char *keywords);
bool has_child(const struct statement *parent, const char *keywords);
struct quoted statement_text(const struct statement *statement);

/* The first number to be added under a keyword and name stays. INDEX_NONE if there is none. */
void named_add(struct import *import, const char *keyword, const char *name, uint32_t number);
uint32_t named_find(const struct import *import, const char *keyword, const char *name);
/* The child of the root that has the number, or NULL. */
struct statement *named_statement(const struct import *import, const char *keyword,
                                  const char *name);
void named_free(struct import *import);

/* Takes the next word, brace or quoted string off a line. NULL at its end or at a comment. */
char *next_token(const char **line);
/* A word as keepalived reads a command's, with both kinds of quote. NULL if that is not possible.
 */
char *next_quoted_word(const char **line, bool resolves_escapes);

/* By the first line that only ipvsadm would have, comments aside. */
enum import_format import_format_of(const char *text);
void parse_ipvsadm(struct import *import, char *text);
void parse_keepalived(struct import *import, char *text);

/* Sets a key of a record as a file would, or else skips the statement. */
bool import_set(struct import *import, struct statement *statement, const struct type *type,
                void *record, const char *key, const char *text);
/* The same with the statement's first argument. Takes NULL for a statement that is not there. */
void import_carry(struct import *import, struct statement *statement, const struct type *type,
                  void *record, const char *key);
/* Lowers what is past `max_ms`, with a note. False if the statement is NULL or was skipped. */
bool import_duration(struct import *import, struct statement *statement, const char *text,
                     uint32_t max_ms, uint32_t *ms);
/* Whether a keyword that takes no value is there. ipvsadm's flags can also be turned off. */
bool import_switch(struct import *import, const struct statement *statement);
void record_set_defaults(const struct type *type, void *record);

/* Settings that a checker takes from its real server, and that from its virtual server. */
struct inherited {
    struct statement *interval, *timeout, *retry, *retry_delay, *host;
    enum on_down on_down;
    enum health_initial initial;
    const struct statement *virtual;
    struct statement *virtual_interval;
};

struct inherited inherit_from_virtual(struct import *import, const struct statement *virtual);
/*
 * Gives the backend, as a check of its own, the most thorough of the real server's checkers that
 * weir has a match for. Skips the others, and says what becomes of the server without them.
 */
void convert_health(struct import *import, const struct statement *real, struct inherited inherited,
                    enum service_mode mode, struct config_backend *backend);
/* Makes the first backend's check the service's, and leaves the others only what differs. */
void share_health(struct config_service *service);
void reset_when_down(struct config_service *service);
/* For a backend that is about to lose its port, and then once for their service. */
void keep_check_port(const struct config_service *service, struct config_backend *backend);
void share_check_port(struct config_service *service);
/* Before the scheduler, which may change weights. */
void convert_quorum(struct import *import, const struct statement *virtual,
                    struct config_service *service);
/* These say what a checker sends and expects. */
void convert_http_probe(struct import *import, const struct statement *checker,
                        struct config_health *health);
void convert_udp_probe(struct import *import, const struct statement *checker,
                       struct config_health *health);
void convert_dns_probe(struct import *import, const struct statement *checker,
                       struct config_health *health);
void convert_smtp_probe(struct import *import, const struct statement *checker,
                        struct config_health *health);
/* False if the command cannot be carried over. */
bool convert_command(struct import *import, struct statement *checker, const struct addr *server,
                     struct config_health *health);

/* Takes an address, a prefix, FIRST-LAST, or FIRST-N where N replaces the last part. */
bool convert_range(struct import *import, struct statement *statement, const char *text,
                   struct address_range *range);
/* Gives the service its allow and deny lists and, if its mode takes one, its pool. */
void convert_address_groups(struct import *import, const struct statement *virtual,
                            struct config_service *service);
/* These two come after the service's backends. */
void convert_scheduler(struct import *import, const struct statement *virtual,
                       struct config_service *service);
void convert_persistence(struct import *import, const struct statement *virtual, bool every_port,
                         struct persistence *persistence);
void convert_virtual_server(struct import *import, struct statement *virtual);
void convert_global_defs(struct import *import, struct statement *globals);
void convert_vrrp(struct import *import);
bool import_has_virtual(const struct import *import, const struct addr *addr);
/* The /24 or /64 that the new file's ports are given. */
struct prefix example_subnet(const struct addr *addr);
void write_ports(const struct import *import, FILE *out);
/* Leaves out, with a note, each backend, address and service that `weir check` would refuse. */
void drop_refused_services(struct import *import);
/* Cuts each address for every port into the ranges that no other service has. */
void split_overlapping_services(struct import *import);
