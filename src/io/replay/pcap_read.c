/* Reads a capture with libpcap, and gives each packet an Ethernet header. */
#include "pcap_read.h"

#include <errno.h>
#include <inttypes.h>
#include <pcap/sll.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"

#define MICROSECOND_MAGIC 0xa1b2c3d4U
/* An EtherType for experiments, which stands for whatever is not IP. */
#define ETHERTYPE_OTHER 0x88b5

struct link_type {
    int type;
    size_t header_size;
    void (*translate)(const uint8_t *bytes, struct captured *packet);
};

static void from_ethernet(const uint8_t *bytes, struct captured *packet)
{
    memcpy(&packet->header, bytes, sizeof(packet->header));
}

static void from_cooked(const uint8_t *bytes, struct captured *packet)
{
    struct sll_header cooked;

    memcpy(&cooked, bytes, sizeof(cooked));
    packet->header.ether_type = cooked.sll_protocol;
    if (ntohs(cooked.sll_halen) == ETH_ALEN)
        memcpy(packet->header.ether_shost, cooked.sll_addr, ETH_ALEN);
}

static void from_cooked_v2(const uint8_t *bytes, struct captured *packet)
{
    struct sll2_header cooked;

    memcpy(&cooked, bytes, sizeof(cooked));
    packet->header.ether_type = cooked.sll2_protocol;
    if (cooked.sll2_halen == ETH_ALEN)
        memcpy(packet->header.ether_shost, cooked.sll2_addr, ETH_ALEN);
}

static void from_raw(const uint8_t *bytes, struct captured *packet)
{
    bool ipv6 = packet->size > 0 && bytes[0] >> 4 == 6;

    packet->header.ether_type = htons(ipv6 ? ETHERTYPE_IPV6 : ETHERTYPE_IP);
}

/* The family is in either byte order, and each system has its own number for IPv6. */
static void from_loopback(const uint8_t *bytes, struct captured *packet)
{
    enum { INET = 2, LINUX6 = 10, WINDOWS6 = 23, NETBSD6 = 24, FREEBSD6 = 28, DARWIN6 = 30 };
    static const uint16_t types[UINT8_MAX + 1] = {
        [INET] = ETHERTYPE_IP,      [LINUX6] = ETHERTYPE_IPV6,   [WINDOWS6] = ETHERTYPE_IPV6,
        [NETBSD6] = ETHERTYPE_IPV6, [FREEBSD6] = ETHERTYPE_IPV6, [DARWIN6] = ETHERTYPE_IPV6,
    };
    uint16_t type = types[bytes[0] | bytes[3]];

    packet->header.ether_type = htons(type ? type : ETHERTYPE_OTHER);
}

static const struct link_type links[] = {
    {DLT_EN10MB, ETH_HLEN, from_ethernet},
    {DLT_LINUX_SLL, SLL_HDR_LEN, from_cooked},
    {DLT_LINUX_SLL2, SLL2_HDR_LEN, from_cooked_v2},
    {DLT_RAW, 0, from_raw},
    {DLT_IPV4, 0, from_raw},
    {DLT_IPV6, 0, from_raw},
    {DLT_NULL, sizeof(uint32_t), from_loopback},
    {DLT_LOOP, sizeof(uint32_t), from_loopback},
};

/* libpcap does not tell a file's own precision. The bytes go back, because a pipe cannot seek. */
static uint32_t peek_magic(FILE *file)
{
    uint8_t bytes[sizeof(uint32_t)] = {0};
    uint32_t magic;

    for (size_t count = fread(bytes, 1, sizeof(bytes), file); count > 0; count--)
        ungetc(bytes[count - 1], file);
    memcpy(&magic, bytes, sizeof(magic));
    return magic;
}

static bool open_file(struct capture *capture, struct error *error)
{
    FILE *file = strcmp(capture->path, "-") == 0 ? stdin : fopen(capture->path, "rbe");
    char cause[PCAP_ERRBUF_SIZE];

    if (!file)
        return fail(error, "cannot read %s: %s", capture->path, strerror(errno));

    uint32_t magic = peek_magic(file);
    struct stat status;

    capture->piped = fstat(fileno(file), &status) == 0 && S_ISFIFO(status.st_mode);
    capture->precise = magic != MICROSECOND_MAGIC && magic != __builtin_bswap32(MICROSECOND_MAGIC);
    capture->pcap =
        pcap_fopen_offline_with_tstamp_precision(file, PCAP_TSTAMP_PRECISION_NANO, cause);
    if (capture->pcap)
        return true;
    fclose(file);
    return fail(error, "%s is not an uncompressed pcap or pcapng capture: %s", capture->path,
                cause);
}

bool capture_open(struct capture *capture, const char *path, const char *filter,
                  struct error *error)
{
    capture->path = path;
    if (!open_file(capture, error))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(links); i++)
        if (links[i].type == pcap_datalink(capture->pcap))
            capture->link = &links[i];
    if (!capture->link)
        return fail(error,
                    "%s has the link type %s; replay reads Ethernet, Linux cooked, raw IP and BSD "
                    "loopback",
                    path, pcap_datalink_val_to_description_or_dlt(pcap_datalink(capture->pcap)));
    if (filter && pcap_compile(capture->pcap, &capture->filter, filter, true, PCAP_NETMASK_UNKNOWN))
        return fail(error, "--filter does not apply to %s: %s", path, pcap_geterr(capture->pcap));
    return true;
}

void capture_close(struct capture *capture)
{
    pcap_freecode(&capture->filter);
    if (capture->pcap)
        pcap_close(capture->pcap);
}

static struct captured translate(const struct capture *capture, const struct pcap_pkthdr *record,
                                 const uint8_t *bytes)
{
    size_t skipped = capture->link->header_size;
    struct captured packet = {
        /* The file's seconds are unsigned, though libpcap reads them as signed. */
        .time_ns = (uint32_t)record->ts.tv_sec * NS_A_SECOND + (uint32_t)record->ts.tv_usec,
        .headless = record->caplen < skipped,
        .header = {.ether_dhost = {2, 0, 0, 0, 0, 0xfd}, .ether_shost = {2, 0, 0, 0, 0, 0xfe}},
        .payload = bytes,
    };

    if (packet.headless)
        return packet;
    packet.payload += skipped;
    packet.size = record->caplen - skipped;
    packet.original_size = (record->len > record->caplen ? record->len : record->caplen) - skipped;
    capture->link->translate(bytes, &packet);
    return packet;
}

bool capture_next(struct capture *capture, struct error *error)
{
    struct pcap_pkthdr *record;
    const uint8_t *bytes;
    int status;

    while ((status = pcap_next_ex(capture->pcap, &record, &bytes)) == 1) {
        capture->count++;
        if (!capture->filter.bf_insns || pcap_offline_filter(&capture->filter, record, bytes))
            break;
    }
    capture->has_packet = status == 1;
    if (capture->has_packet)
        capture->packet = translate(capture, record, bytes);
    else if (status != PCAP_ERROR_BREAK && feof(pcap_file(capture->pcap)))
        log_warning("%s ends in the middle of packet %" PRIu64 ", which is left out", capture->path,
                    capture->count + 1);
    else if (status != PCAP_ERROR_BREAK)
        return fail(error, "cannot read %s past packet %" PRIu64 ": %s", capture->path,
                    capture->count, pcap_geterr(capture->pcap));
    return true;
}

bool capture_may_block(const struct capture *capture)
{
    return capture->piped &&
           poll(&(struct pollfd){fileno(pcap_file(capture->pcap)), POLLIN, 0}, 1, 0) == 0;
}

bool capture_is_file(const struct capture *capture, const char *path)
{
    struct stat ours, other;

    return fstat(fileno(pcap_file(capture->pcap)), &ours) == 0 && stat(path, &other) == 0 &&
           ours.st_dev == other.st_dev && ours.st_ino == other.st_ino;
}
