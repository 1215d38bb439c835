/* Compiles a filter with libpcap on a thread, and runs it on frames. */
#include "weir/io/packet_filter.h"

#include <pcap/pcap.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"
#include "weir/base/thread.h"

enum { EXPRESSION_MAX = 4096, SNAP_LENGTH = 262144 };

/* A thread outlives a client that leaves, and a name server can keep it waiting. */
static unsigned compiling;

struct packet_filter {
    unsigned holders; /* its owner, and its thread until that is done */
    bool settled;
    char *expression;
    struct bpf_program program;
    struct error error;
};

void packet_filter_free(struct packet_filter *filter)
{
    if (!filter || __atomic_sub_fetch(&filter->holders, 1, __ATOMIC_ACQ_REL))
        return;
    pcap_freecode(&filter->program);
    free(filter->expression);
    free(filter);
}

static bool has_loop(const struct bpf_program *program)
{
    for (unsigned i = 0; i < program->bf_len; i++)
        if (program->bf_insns[i].code == (BPF_JMP | BPF_JA) && (int32_t)program->bf_insns[i].k < 0)
            return true;
    return false;
}

static void *compile_filter(void *argument)
{
    struct packet_filter *filter = argument;
    pcap_t *link = pcap_open_dead(DLT_EN10MB, SNAP_LENGTH);

    if (!link)
        fail(&filter->error, "out of memory");
    else if (strlen(filter->expression) > EXPRESSION_MAX)
        fail(&filter->error, "it is longer than %d bytes", EXPRESSION_MAX);
    else if (pcap_compile(link, &filter->program, filter->expression, 1, PCAP_NETMASK_UNKNOWN))
        fail(&filter->error, "%s", pcap_geterr(link));
    else if (has_loop(&filter->program))
        fail(&filter->error, "`protochain` loops, which could stall a worker");
    if (link)
        pcap_close(link);
    __atomic_sub_fetch(&compiling, 1, __ATOMIC_RELAXED);
    __atomic_store_n(&filter->settled, true, __ATOMIC_RELEASE);
    packet_filter_free(filter);
    return NULL;
}

struct packet_filter *packet_filter_start(const char *expression)
{
    if (__atomic_load_n(&compiling, __ATOMIC_RELAXED) == FILTERS_COMPILING_MAX)
        return NULL;

    struct packet_filter *filter = xcalloc(1, sizeof(*filter));
    pthread_t thread;

    *filter = (struct packet_filter){.holders = 2, .expression = xstrdup(expression)};
    __atomic_add_fetch(&compiling, 1, __ATOMIC_RELAXED);
    if (thread_start(&thread, "weir-filter", compile_filter, filter, &filter->error)) {
        pthread_detach(thread);
        return filter;
    }
    __atomic_sub_fetch(&compiling, 1, __ATOMIC_RELAXED);
    filter->holders = 1;
    packet_filter_free(filter);
    return NULL;
}

bool packet_filter_is_settled(const struct packet_filter *filter)
{
    return __atomic_load_n(&filter->settled, __ATOMIC_ACQUIRE);
}

const char *packet_filter_error(const struct packet_filter *filter)
{
    return *filter->error.text ? filter->error.text : NULL;
}

bool packet_filter_matches(const struct packet_filter *filter, const uint8_t *frame, uint32_t size)
{
    return pcap_offline_filter(&filter->program, &(struct pcap_pkthdr){.caplen = size, .len = size},
                               frame);
}

uint64_t packet_filter_select(const struct packet_filter *filter, struct rte_mbuf *const *frames,
                              unsigned count)
{
    uint64_t matches = 0;

    for (unsigned i = 0; i < count; i++)
        if (bpf_filter(filter->program.bf_insns, rte_pktmbuf_mtod(frames[i], const uint8_t *),
                       frames[i]->data_len, frames[i]->data_len))
            matches |= 1ULL << i;
    return matches;
}
