/* `capture`'s file. libpcap cannot write pcapng, and DPDK's writer takes only mbufs. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "weir/base/alloc.h"

#include "stream.h"
#include "text.h"

enum { BLOCK_SECTION = 0x0a0d0d0a, BLOCK_INTERFACE = 1, BLOCK_PACKET = 6 };
enum { BYTE_ORDER_MAGIC = 0x1a2b3c4d, LINK_ETHERNET = 1, NANOSECONDS = 9 };
enum { OPTION_COMMENT = 1, SECTION_PROGRAM = 4, INTERFACE_NAME = 2, INTERFACE_RESOLUTION = 9 };
enum { PACKET_FLAGS = 2, PACKET_DROP_COUNT = 4, PACKET_ID = 5, INBOUND = 1, OUTBOUND = 2 };

/* No port can have this name. */
#define DROPPED_INTERFACE "(dropped)"

struct pcapng {
    FILE *out;
    const char *path;
    json_t *interfaces; /* each name's number */
    uint64_t written, lost, lost_unnoted;
    uint32_t size;
    uint8_t block[UINT16_MAX + 4096];
};

static void put(struct pcapng *file, const void *bytes, size_t size)
{
    memcpy(file->block + file->size, bytes, size);
    file->size += size;
}

static void put_word(struct pcapng *file, uint32_t word)
{
    put(file, &word, sizeof(word));
}

static void put_halves(struct pcapng *file, uint16_t first, uint16_t second)
{
    put(file, (uint16_t[]){first, second}, 2 * sizeof(uint16_t));
}

static void pad(struct pcapng *file)
{
    put(file, "\0\0\0", -file->size % sizeof(uint32_t));
}

static void put_option(struct pcapng *file, uint16_t code, const void *value, size_t size)
{
    put_halves(file, code, size);
    put(file, value, size);
    pad(file);
}

static void put_text(struct pcapng *file, uint16_t code, const char *text)
{
    size_t size = strlen(text);

    put_option(file, code, text, size < 2048 ? size : 2048);
}

/* Ends the options, and writes what has been put. */
static void write_block(struct pcapng *file, uint32_t type)
{
    put_word(file, 0);

    uint32_t head[] = {type, file->size + 3 * sizeof(uint32_t)};

    put_word(file, head[1]);
    fwrite(head, sizeof(head), 1, file->out);
    fwrite(file->block, file->size, 1, file->out);
    file->size = 0;
}

static uint32_t interface_named(struct pcapng *file, const char *name)
{
    if (!json_object_get(file->interfaces, name)) {
        json_object_set_new(file->interfaces, name,
                            json_integer((json_int_t)json_object_size(file->interfaces)));
        put_halves(file, LINK_ETHERNET, 0);
        put_word(file, 0);
        put_text(file, INTERFACE_NAME, name);
        put_option(file, INTERFACE_RESOLUTION, &(uint8_t){NANOSECONDS}, 1);
        write_block(file, BLOCK_INTERFACE);
    }
    return json_integer_value(json_object_get(file->interfaces, name));
}

static bool open_file(void **state, const char *path, struct error *error)
{
    bool piped = strcmp(path, "-") == 0;

    if (piped && isatty(STDOUT_FILENO))
        return fail(error, "standard output is a terminal, which cannot show pcapng");

    FILE *out = piped ? stdout : fopen(path, "we");

    if (!out)
        return fail(error, "cannot write %s: %m", path);

    struct pcapng *file = *state = xcalloc(1, sizeof(*file));

    file->out = out;
    file->path = path;
    file->interfaces = json_object();
    put_word(file, BYTE_ORDER_MAGIC);
    put_halves(file, 1, 0);
    put(file, &(int64_t){-1}, sizeof(int64_t));
    put_text(file, SECTION_PROGRAM, "weirctl " WEIR_VERSION);
    write_block(file, BLOCK_SECTION);
    /* libpcap refuses a file that has no interface. */
    interface_named(file, DROPPED_INTERFACE);
    return true;
}

static unsigned digit_value(char digit)
{
    return digit <= '9' ? digit - '0' : digit - 'a' + 10;
}

static void put_frame(struct pcapng *file, const json_t *event)
{
    const char *hex = text_at(event, "data");
    size_t kept = strnlen(hex, 2 * (size_t)UINT16_MAX) / 2;
    uint64_t time_ns = json_integer_value(value_at(event, "time_ns"));

    put_word(file, time_ns >> 32);
    put_word(file, time_ns);
    put_word(file, kept);
    put_word(file, json_integer_value(value_at(event, "size")));
    for (size_t i = 0; i < kept; i++)
        file->block[file->size++] = digit_value(hex[2 * i]) << 4 | digit_value(hex[2 * i + 1]);
    pad(file);
}

static void write_packet(struct pcapng *file, const json_t *event)
{
    const char *port = text_at(event, "port");
    uint32_t interface = interface_named(file, port ? port : DROPPED_INTERFACE);
    uint32_t flags = strcmp(text_at(event, "event"), "received") == 0 ? INBOUND : OUTBOUND;
    uint64_t number = json_integer_value(value_at(event, "packet"));
    char *comment = xasprintf("#%llu %s", (unsigned long long)number, text_at(event, "text"));

    put_word(file, interface);
    put_frame(file, event);
    put_text(file, OPTION_COMMENT, comment);
    put_option(file, PACKET_ID, &number, sizeof(number));
    if (port)
        put_option(file, PACKET_FLAGS, &flags, sizeof(flags));
    if (file->lost_unnoted)
        put_option(file, PACKET_DROP_COUNT, &file->lost_unnoted, sizeof(file->lost_unnoted));
    write_block(file, BLOCK_PACKET);
    file->lost_unnoted = 0;
    file->written++;
    free(comment);
}

static void take(void *state, const json_t *event)
{
    struct pcapng *file = state;
    json_int_t lost = json_integer_value(value_at(event, "count"));

    file->lost += lost;
    file->lost_unnoted += lost;
    if (text_at(event, "data"))
        write_packet(file, event);
}

static bool flush(void *state, struct error *error)
{
    struct pcapng *file = state;

    return (fflush(file->out) == 0 && !ferror(file->out)) ||
           fail(error, "cannot write %s: %m", file->path);
}

static void close_file(void *state)
{
    struct pcapng *file = state;

    fprintf(stderr, "weirctl: %llu frames captured, %llu lost\n", (unsigned long long)file->written,
            (unsigned long long)file->lost);
    if (file->out != stdout)
        fclose(file->out);
    json_decref(file->interfaces);
    free(file);
}

const struct stream_sink pcapng_sink = {
    .open = open_file, .take = take, .flush = flush, .close = close_file};
