/* What replay leaves behind: a capture for each port, the counters, and a summary. */
#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "weir/base/alloc.h"
#include "weir/base/files.h"
#include "weir/engine/inspect.h"
#include "weir/io/stats.h"

#include "replay_private.h"

enum { SNAP_LENGTH = 65535, TEXT_WIDTH = 80, TEXT_INDENT = 6 };

static const char foreign_advice[] =
    "They answer the NAT or server that stood where the capture was taken, which chose other "
    "addresses and ports than weir does, so no flow can match them. Without them a TCP handshake "
    "does not finish, and the other side's later segments are dropped too. That is no fault of the "
    "configuration. Leave them out with --filter.";

#define ONLY_SYNS                                                                             \
    "To see what each connection would get, replay only the SYNs, with the option below. To " \
    "follow whole connections, use `weirctl trace` on a running weir."

static const char only_syns_option[] =
    "--filter 'not tcp or tcp[13] & 18 == 2 or (ip6 and ip6[53] & 18 == 2)'";
static const char unanswered_advice[] =
    "weir passes a client's segments only once the server has answered its SYN, and no input has "
    "an answer to the SYN that weir sent. A capture of one side never does. Under DNAT or routing, "
    "add the servers' side with another --in. " ONLY_SYNS;
static const char cookie_advice[] =
    "The SYN proxy answers each SYN with a number of its own, which the clients in a capture never "
    "saw, so they do not acknowledge it. Replay with `synproxy: off`. " ONLY_SYNS;
static const char unopened_advice[] =
    "Only a client's SYN opens a connection, and the input has none: it has only what servers "
    "sent, or began too late. Capture the clients' side too, from before they connect.";

static bool spares_inputs(const struct replay *replay, const char *path, struct error *error)
{
    for (size_t i = 0; i < replay->options->inputs.count; i++)
        if (capture_is_file(&replay->sources[i].capture, path))
            return fail(error, "%s is an input and would be overwritten; choose another --out",
                        path);
    return true;
}

static bool open_sink(struct sink *sink, bool precise, struct error *error)
{
    pcap_t *format = pcap_open_dead_with_tstamp_precision(DLT_EN10MB, SNAP_LENGTH,
                                                          precise ? PCAP_TSTAMP_PRECISION_NANO
                                                                  : PCAP_TSTAMP_PRECISION_MICRO);

    sink->file = pcap_dump_open(format, sink->path);
    if (!sink->file)
        fail(error, "cannot write %s", pcap_geterr(format));
    pcap_close(format);
    return sink->file != NULL;
}

bool replay_output_open(struct replay *replay, struct error *error)
{
    const struct config *config = replay->config;
    const char *directory = replay->options->directory;

    for (size_t i = 0; i < config->ports.count; i++) {
        replay->sinks[i].path = xasprintf("%s/%s.pcap", directory, config->ports.items[i].name);
        if (!make_parents(replay->sinks[i].path, ACCESSPERMS, error) ||
            !spares_inputs(replay, replay->sinks[i].path, error))
            return false;
    }
    for (size_t i = 0; i < config->ports.count; i++)
        if (!open_sink(&replay->sinks[i], replay->precise, error))
            return false;
    return true;
}

void replay_output_frame(struct replay *replay, unsigned device, const struct rte_mbuf *frame)
{
    const struct snapshot *snapshot = replay->standalone.snapshot;
    const uint8_t *bytes = rte_pktmbuf_mtod(frame, const uint8_t *);
    struct dissection dissection = dissect_frame(bytes, frame->data_len);
    uint32_t port = device_port(&snapshot->devices[device], dissection.vlan);
    struct sink *sink = &replay->sinks[port == PORT_NONE ? snapshot->devices[device].port : port];
    uint64_t fraction = replay->now_ns % NS_A_SECOND;
    struct pcap_pkthdr record = {
        .ts = {(time_t)(replay->now_ns / NS_A_SECOND),
               (suseconds_t)(replay->precise ? fraction : fraction / 1000)},
        .caplen = frame->data_len,
        .len = frame->data_len,
    };

    pcap_dump((u_char *)sink->file, &record, bytes);
    sink->sent++;
    tally_segment(&replay->tcp_out, &dissection);
}

/* A failure stays with its file, for replay_output_finish() to report. */
void replay_output_flush(struct replay *replay)
{
    for (size_t i = 0; i < replay->config->ports.count; i++)
        pcap_dump_flush(replay->sinks[i].file);
}

static bool write_stats(const struct replay *replay, struct error *error)
{
    char *path = xasprintf("%s/stats.json", replay->options->directory);
    json_t *stats =
        stats_json(replay->standalone.engines, replay->config, replay->standalone.snapshot);
    FILE *file = fopen(path, "we");
    bool written = file && json_dumpf(stats, file, JSON_INDENT(2)) == 0 && fputc('\n', file) != EOF;

    if (file && fclose(file) != 0)
        written = false;
    if (!written)
        fail(error, "cannot write %s: %s", path, strerror(errno));
    json_decref(stats);
    free(path);
    return written;
}

bool replay_output_finish(struct replay *replay, struct error *error)
{
    for (size_t i = 0; i < replay->config->ports.count; i++) {
        const struct sink *sink = &replay->sinks[i];

        if (pcap_dump_flush(sink->file) != 0 || ferror(pcap_dump_file(sink->file)))
            return fail(error, "cannot write %s: %s", sink->path, strerror(errno));
    }
    return write_stats(replay, error);
}

void replay_output_close(struct replay *replay)
{
    for (size_t i = 0; i < replay->config->ports.count; i++) {
        if (replay->sinks[i].file)
            pcap_dump_close(replay->sinks[i].file);
        free(replay->sinks[i].path);
    }
}

static void print_paragraph(const char *text)
{
    while (*text) {
        size_t length = strlen(text);

        if (length > TEXT_WIDTH - TEXT_INDENT) {
            const char *space = memrchr(text, ' ', TEXT_WIDTH - TEXT_INDENT + 1);

            length = space ? (size_t)(space - text) : length;
        }
        printf("%*s%.*s\n", TEXT_INDENT, "", (int)length, text);
        text += length + (text[length] == ' ');
    }
}

static void print_drops(struct counters left)
{
    for (enum drop reason; left.drops[reason = stats_commonest_drop(&left)] > 0;
         left.drops[reason] = 0) {
        printf("\n%" PRIu64 " dropped as %s\n", left.drops[reason], drop_name(reason));
        print_paragraph(drop_advice(reason));
    }
}

static void print_missing_side(const struct replay *replay, const struct counters *sum)
{
    const struct tcp_tally *in = &replay->tcp_in, *out = &replay->tcp_out;
    bool unanswered = sum->drops[DROP_TCP_HANDSHAKE] && out->syn_acks < out->syns;

    if (unanswered || (sum->drops[DROP_BAD_COOKIE] && in->syns)) {
        puts("\nTCP was dropped because its handshakes cannot finish in this replay");
        print_paragraph(unanswered ? unanswered_advice : cookie_advice);
        printf("%*s%s\n", TEXT_INDENT, "", only_syns_option);
    } else if (!in->syns && out->syn_acks + out->others < in->syn_acks + in->others &&
               sum->drops[DROP_NO_FLOW] + sum->drops[DROP_BAD_COOKIE] + sum->drops[DROP_NO_RULE]) {
        puts("\nTCP was dropped because no connection begins in this replay");
        print_paragraph(unopened_advice);
    }
}

void replay_print_summary(const struct replay *replay)
{
    struct counters sum;

    engines_counters(replay->standalone.engines, &sum);
    printf("%s%-16s %10s %10s\n", replay->options->trace ? "\n" : "", "PORT", "IN", "OUT");
    for (size_t i = 0; i < replay->config->ports.count; i++)
        printf("%-16s %10" PRIu64 " %10" PRIu64 "\n", replay->config->ports.items[i].name,
               replay->sinks[i].received, replay->sinks[i].sent);
    printf("\nPackets: %" PRIu64 " received, %" PRIu64 " generated; %" PRIu64 " sent, %" PRIu64
           " consumed, %" PRIu64 " dropped, %" PRIu64 " held\n",
           sum.received, sum.generated, sum.sent, sum.consumed, counters_dropped(&sum), sum.held);
    printf("Flows: %" PRIu64 " created, %" PRIu64 " left at the end\n", sum.flows_created,
           sum.flows_active);
    print_drops(sum);
    if (replay->foreign_replies) {
        printf("\n%" PRIu64 " of the dropped packets look like replies that cannot match\n",
               replay->foreign_replies);
        print_paragraph(foreign_advice);
    }
    print_missing_side(replay, &sum);
    if (sum.held) {
        printf("\n%" PRIu64 " still held\n", sum.held);
        print_paragraph("The capture ended while they waited for fragments or for a flow to open.");
    }
    if (sum.received == 0 && replay->options->filter)
        puts("\nNo packet matches --filter.");
}
