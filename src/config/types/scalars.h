/* The kinds of single value, and macros that make the rows of the schema short. */
#pragma once

#include "type.h"

enum {
    POOL_ADDRESSES_MAX = 1 << 20, /* in a range, and over all pools */
    PREFIXES_MAX = 1000000,
};

#define FIELD(record, name, member, ...)                                              \
    {                                                                                 \
        .key = (name), .offset = offsetof(struct record, member), .type = __VA_ARGS__ \
    }

#define SCALAR(ctype, name, ...)                                                           \
    {                                                                                      \
        .size = sizeof(ctype), .parse = parse_##name, .format = format_##name, __VA_ARGS__ \
    }
#define STRING(parser, ...)                                                 \
    {                                                                       \
        .size = sizeof(char *), .parse = (parser), .format = format_string, \
        .retain = retain_string, .release = release_string, __VA_ARGS__     \
    }

#define NUMBER(least, most) \
    (&(const struct type)SCALAR(uint32_t, number, .min = (least), .max = (most)))
#define DURATION(least, most, ...) \
    (&(const struct type)SCALAR(uint32_t, duration, .min = (least), .max = (most), __VA_ARGS__))
/* For an enum. Takes `[VALUE] = "word"` for each of its values, in order. */
#define CHOICE(...)                               \
    (&(const struct type)SCALAR(uint32_t, choice, \
                                .words = (const char *const[]){__VA_ARGS__, NULL}))
#define LIST_OF(of, ...)   \
    (&(const struct type){ \
        .shape = SHAPE_LIST, .size = sizeof(struct list), .item = (of), __VA_ARGS__})
#define MAP_OF(of, ...)    \
    (&(const struct type){ \
        .shape = SHAPE_MAP, .size = sizeof(struct list), .item = (of), __VA_ARGS__})
#define RECORD(record, rows, ...)                                                           \
    {                                                                                       \
        .shape = SHAPE_RECORD, .size = sizeof(struct record), .fields = (rows), __VA_ARGS__ \
    }
#define PLACED(record) .has_place = true, .place_offset = offsetof(struct record, place)

bool parse_number(const struct scalar *scalar, void *value);
bool parse_duration(const struct scalar *scalar, void *value);
bool parse_choice(const struct scalar *scalar, void *value);
char *format_number(const struct type *type, const struct config *config, const void *value);
char *format_duration(const struct type *type, const struct config *config, const void *value);
char *format_choice(const struct type *type, const struct config *config, const void *value);
char *format_string(const struct type *type, const struct config *config, const void *value);
void retain_string(void *value);
void release_string(void *value);

/* Any visible text of up to the type's `max` bytes. */
bool parse_text(const struct scalar *scalar, void *value);

bool number_parse(const char *text, uint32_t min, uint32_t max, uint32_t *number);
bool flag_parse(const char *text, bool *flag);
const char *protocol_word(uint32_t protocol);
bool is_interface_name(const char *text);
/* As in tcp/22 or udp/5000-5010. The caller frees the text. */
bool protocol_ports_parse(const char *text, uint32_t *protocol, struct port_range *ports);
char *protocol_ports_text(uint32_t protocol, const struct port_range *ports);

extern const struct type flag_type, bytes_type, name_type, port_name_type;
extern const struct type port_reference_type, pool_reference_type, node_reference_type,
    kernel_endpoint_type;
extern const struct type host_type, port_address_type, network_type, networks_type, mac_type;
extern const struct type endpoint_type, server_type, listen_type, address_range_type,
    port_range_type;
extern const struct type protocols_type, host_opening_type, status_range_type,
    exit_status_range_type;
extern const struct type dns_type, backend_address_type, resolver_type;
