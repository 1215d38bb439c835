/* Whether the memory that weir needs is there, and in hugepages. */
#include <stdlib.h>

#include "checks.h"

enum { SMALL_PAGE_MIB = 2, LARGE_PAGE_MIB = 1024 };

static long needed_mib(const struct doctor *doctor, int node)
{
    return (long)(doctor->requirements->bytes[node] >> 20);
}

/* A kernel without NUMA has no directory for its one node. */
static struct line page_file(const struct doctor *doctor, int node, long page_mib, const char *name)
{
    struct line path;

    if (file_exists(doctor->root, NODE_DIRECTORY))
        sprintf(path.text, NODE_DIRECTORY "/node%d/hugepages/hugepages-%ldkB/%s", node,
                page_mib * 1024, name);
    else
        sprintf(path.text, "/sys/kernel/mm/hugepages/hugepages-%ldkB/%s", page_mib * 1024, name);
    return path;
}

static long pages_mib(const struct doctor *doctor, int node, long page_mib, const char *name)
{
    long count = file_number(doctor->root, "%s", page_file(doctor, node, page_mib, name).text);

    return count > 0 ? count * page_mib : 0;
}

/* A table lies in pages of one size. */
static long free_mib(const struct doctor *doctor, int node)
{
    long small = pages_mib(doctor, node, SMALL_PAGE_MIB, "free_hugepages");
    long large = pages_mib(doctor, node, LARGE_PAGE_MIB, "free_hugepages");

    return small > large ? small : large;
}

static void report_node(struct doctor *doctor, int node, enum finding_level lack)
{
    long need = needed_mib(doctor, node), have = free_mib(doctor, node);
    long taken = pages_mib(doctor, node, SMALL_PAGE_MIB, "nr_hugepages") -
                 pages_mib(doctor, node, SMALL_PAGE_MIB, "free_hugepages");

    report(doctor, have >= need ? FINDING_OK : lack,
           "NUMA node %d has %ld MiB of free hugepages, and weir needs %ld MiB there%s", node, have,
           need, have < need && taken > 0 ? "; others are in use, perhaps by a running weir" : "");
    if (have < need)
        fix(doctor, "echo %ld > %s", (taken + need + SMALL_PAGE_MIB - 1) / SMALL_PAGE_MIB,
            page_file(doctor, node, SMALL_PAGE_MIB, "nr_hugepages").text);
}

void report_hugepages(struct doctor *doctor, enum finding_level lack)
{
    for (int node = 0; node < NODES_MAX; node++)
        if (needed_mib(doctor, node))
            report_node(doctor, node, lack);
}

void check_hugepages(struct doctor *doctor)
{
    enum hugepages setting = doctor->config->memory.hugepages;

    if (setting == HUGEPAGES_OFF)
        report(doctor, FINDING_OK, "`memory.hugepages` is off");
    else
        report_hugepages(doctor, setting == HUGEPAGES_REQUIRED ? FINDING_ERROR : FINDING_WARNING);
}

static long meminfo_mib(const struct doctor *doctor, const char *key)
{
    return strtol(file_value(doctor->root, "/proc/meminfo", key).text, NULL, 10) / 1024;
}

void check_memory(struct doctor *doctor)
{
    long need = 0, available = meminfo_mib(doctor, "MemAvailable");
    long total = meminfo_mib(doctor, "MemTotal");
    unsigned flows = doctor->config->memory.flows;

    for (int node = 0; node < NODES_MAX; node++) {
        need += needed_mib(doctor, node);
        if (needed_mib(doctor, node) && doctor->config->memory.hugepages != HUGEPAGES_OFF)
            available += free_mib(doctor, node);
    }
    if (total && need > total)
        report(
            doctor, FINDING_ERROR,
            "weir needs %ld MiB for %u flows, and this machine has %ld MiB; lower `memory.flows`",
            need, flows, total);
    else
        report(doctor, need > available ? FINDING_WARNING : FINDING_OK,
               "weir needs %ld MiB for %u flows, and %ld MiB are available%s", need, flows,
               available, need > available ? "; free some, or lower `memory.flows`" : "");
}
