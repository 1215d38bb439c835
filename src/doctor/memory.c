/* Whether the memory that weir needs is there, and in hugepages. */
#include <stdlib.h>

#include "exam.h"

enum { SMALL_PAGE_MIB = 2, LARGE_PAGE_MIB = 1024 };

static long needed_mib(const struct exam *exam, int node)
{
    return (long)(exam->requirements->bytes[node] >> 20);
}

/* A kernel without NUMA has no directory for its one node. */
static struct line page_file(const struct exam *exam, int node, long page_mib, const char *name)
{
    struct line path;

    if (file_exists(exam->root, NODE_DIRECTORY))
        sprintf(path.text, NODE_DIRECTORY "/node%d/hugepages/hugepages-%ldkB/%s", node,
                page_mib * 1024, name);
    else
        sprintf(path.text, "/sys/kernel/mm/hugepages/hugepages-%ldkB/%s", page_mib * 1024, name);
    return path;
}

static long pages_mib(const struct exam *exam, int node, long page_mib, const char *name)
{
    long count = file_number(exam->root, "%s", page_file(exam, node, page_mib, name).text);

    return count > 0 ? count * page_mib : 0;
}

/* A table lies in pages of one size. */
static long free_mib(const struct exam *exam, int node)
{
    long small = pages_mib(exam, node, SMALL_PAGE_MIB, "free_hugepages");
    long large = pages_mib(exam, node, LARGE_PAGE_MIB, "free_hugepages");

    return small > large ? small : large;
}

static void find_on_node(struct exam *exam, int node, enum verdict lack)
{
    long need = needed_mib(exam, node), have = free_mib(exam, node);
    long taken = pages_mib(exam, node, SMALL_PAGE_MIB, "nr_hugepages") -
                 pages_mib(exam, node, SMALL_PAGE_MIB, "free_hugepages");

    find(exam, have >= need ? VERDICT_OK : lack,
         "NUMA node %d has %ld MiB of free hugepages, and weir needs %ld MiB there%s", node, have,
         need, have < need && taken > 0 ? "; others are in use, perhaps by a running weir" : "");
    if (have < need)
        mend(exam, "echo %ld > %s", (taken + need + SMALL_PAGE_MIB - 1) / SMALL_PAGE_MIB,
             page_file(exam, node, SMALL_PAGE_MIB, "nr_hugepages").text);
}

void find_hugepages(struct exam *exam, enum verdict lack)
{
    for (int node = 0; node < NODES_MAX; node++)
        if (needed_mib(exam, node))
            find_on_node(exam, node, lack);
}

void check_hugepages(struct exam *exam)
{
    enum hugepages wish = exam->config->memory.hugepages;

    if (wish == HUGEPAGES_OFF)
        find(exam, VERDICT_OK, "`memory.hugepages` is off");
    else
        find_hugepages(exam, wish == HUGEPAGES_REQUIRED ? VERDICT_ERROR : VERDICT_WARNING);
}

static long meminfo_mib(const struct exam *exam, const char *key)
{
    return strtol(file_value(exam->root, "/proc/meminfo", key).text, NULL, 10) / 1024;
}

void check_memory(struct exam *exam)
{
    long need = 0, available = meminfo_mib(exam, "MemAvailable");
    long total = meminfo_mib(exam, "MemTotal");
    unsigned flows = exam->config->memory.flows;

    for (int node = 0; node < NODES_MAX; node++) {
        need += needed_mib(exam, node);
        if (needed_mib(exam, node) && exam->config->memory.hugepages != HUGEPAGES_OFF)
            available += free_mib(exam, node);
    }
    if (total && need > total)
        find(exam, VERDICT_ERROR,
             "weir needs %ld MiB for %u flows, and this machine has %ld MiB; lower `memory.flows`",
             need, flows, total);
    else
        find(exam, need > available ? VERDICT_WARNING : VERDICT_OK,
             "weir needs %ld MiB for %u flows, and %ld MiB are available%s", need, flows, available,
             need > available ? "; free some, or lower `memory.flows`" : "");
}
