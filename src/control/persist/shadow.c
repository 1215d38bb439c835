/* Makes, finds and lays out the shared memory. Only this machine reads it, until it reboots. */
#include "shadow.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"

#define SHADOW_MAGIC "weirshm1"

/* The two tables of port notes follow it, and then each worker's stamps. */
struct shadow {
    alignas(RTE_CACHE_LINE_MIN_SIZE) char magic[8];
    uint64_t run, clock_offset_ms;
    struct quarantine_layout layout;
    uint32_t records[WORKERS_MAX];
};

struct shadow_name {
    char text[48];
};

static struct shadow_name name_of(const struct state_place *place, const char *file)
{
    char *path = absolute_path(file);
    struct shadow_name name;

    snprintf(name.text, sizeof(name.text), "/weir-%08x-%016llx", place->instance.netns,
             (unsigned long long)siphash(&(struct hash_key){0}, path, strlen(path)));
    free(path);
    return name;
}

static size_t places_of(const struct shadow *shadow)
{
    return shadow->layout.mask + (size_t)1;
}

static size_t stamps_offset(const struct shadow *shadow, unsigned worker)
{
    size_t offset = sizeof(*shadow) + 2 * places_of(shadow) * sizeof(uint64_t);

    for (unsigned before = 0; before < worker; before++)
        offset += shadow->records[before] * sizeof(uint32_t);
    return offset;
}

static size_t size_of(const struct shadow *shadow)
{
    return stamps_offset(shadow, WORKERS_MAX);
}

static struct port_notes notes_of(const struct shadow *shadow)
{
    uint64_t *first = (uint64_t *)(shadow + 1);

    return (struct port_notes){first, first + places_of(shadow)};
}

static uint32_t *stamps_of(const struct shadow *shadow, unsigned worker)
{
    return (uint32_t *)((char *)shadow + stamps_offset(shadow, worker));
}

/* Any user can make a file of that name. */
static bool is_usable(int descriptor, struct shadow *head)
{
    struct stat status;

    return fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) &&
           status.st_uid == geteuid() && !(status.st_mode & (S_IRWXG | S_IRWXO)) &&
           read(descriptor, head, sizeof(*head)) == sizeof(*head) &&
           memcmp(head->magic, SHADOW_MAGIC, sizeof(head->magic)) == 0 &&
           head->layout.mask >= UINT16_MAX && (size_t)status.st_size == size_of(head);
}

static struct shadow *map_old(const char *name)
{
    int descriptor = shm_open(name, O_RDONLY | O_NONBLOCK, 0);
    void *memory = MAP_FAILED;
    struct shadow head;

    if (descriptor < 0)
        return NULL;
    if (is_usable(descriptor, &head))
        memory = mmap(NULL, size_of(&head), PROT_READ, MAP_SHARED | MAP_POPULATE, descriptor, 0);
    close(descriptor);
    return memory == MAP_FAILED ? NULL : memory;
}

struct shadow *shadow_open(const struct state_place *place)
{
    struct shadow *shadow = NULL;

    for (size_t i = 0; !shadow && i < place->paths.count; i++)
        shadow = map_old(name_of(place, place->paths.items[i]).text);
    return shadow;
}

/* With all its pages, so that a worker neither waits for one nor finds that there is none. */
static void *map_new(const char *name, size_t size)
{
    int descriptor = shm_open(name, O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);

    if (descriptor < 0)
        return MAP_FAILED;
    errno = posix_fallocate(descriptor, 0, (off_t)size);

    void *memory =
        errno ? MAP_FAILED
              : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, descriptor, 0);
    int number = errno;

    close(descriptor);
    errno = number;
    return memory;
}

struct shadow *shadow_create(const struct state_place *place, const struct engines *engines,
                             uint64_t run, uint64_t clock_offset_ms, struct error *error)
{
    struct shadow head = {SHADOW_MAGIC, run, clock_offset_ms,
                          .layout = engine_quarantine_layout(engines_at(engines, 0))};
    struct shadow_name name = name_of(place, place->path);

    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        head.records[worker] = engine_record_count(engines_at(engines, worker));

    struct shadow *shadow = map_new(name.text, size_of(&head));

    if (shadow == MAP_FAILED) {
        fail(error, "cannot make /dev/shm%s, of %zu MiB: %m", name.text,
             (size_of(&head) >> 20) + 1);
        shm_unlink(name.text);
        return NULL;
    }
    *shadow = head;
    engine_copy_quarantine(engines_at(engines, 0), notes_of(shadow).quarantine);
    log_info("the ports in use are noted in /dev/shm%s", name.text);
    return shadow;
}

void shadow_close(struct shadow *shadow)
{
    if (shadow)
        munmap(shadow, size_of(shadow));
}

void shadow_remove(const struct state_place *place)
{
    for (size_t i = 0; i < place->paths.count; i++)
        shm_unlink(name_of(place, place->paths.items[i]).text);
}

uint64_t shadow_run(const struct shadow *shadow)
{
    return shadow->run;
}

uint32_t shadow_stamp(const struct shadow *shadow, unsigned worker, uint32_t number)
{
    return worker < WORKERS_MAX && number < shadow->records[worker]
               ? stamps_of(shadow, worker)[number]
               : 0;
}

void shadow_link(const struct shadow *shadow, unsigned worker, struct journal_link *link)
{
    link->stamps = stamps_of(shadow, worker);
    link->ports = notes_of(shadow);
}

void shadow_adopt_layout(const struct shadow *shadow, const struct engines *engines)
{
    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        engine_adopt_quarantine_layout(engines_at(engines, worker), &shadow->layout);
}

void shadow_restore_ports(const struct shadow *shadow, const struct engines *engines,
                          const uint32_t *since_ms)
{
    /* A flow gets its port before it opens, and may wait for another worker in between. */
    enum { OPENING_MS = 250 };
    uint32_t now_ms = clock_ms() + shadow->clock_offset_ms;
    struct port_notes notes = notes_of(shadow);

    engine_import_port_notes(engines_at(engines, 0), &shadow->layout, &notes, now_ms,
                             since_ms ? now_ms - *since_ms + OPENING_MS : UINT32_MAX);
}
