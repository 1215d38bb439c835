/* Makes a conversation's packets, and checks the addresses that weir gave it. */
#include "conversation.h"

#include <netinet/tcp.h>

#include "weir/net/keyed_hash.h"

enum { TTL = 64, FIRST_CLIENT_PORT = 1024, CLIENT_PORTS = 65536 - FIRST_CLIENT_PORT };

static struct end client_of(const struct rule_layout *rule, uint32_t index)
{
    return (struct end){rule->clients.first + index % rule->clients.count,
                        FIRST_CLIENT_PORT + index / rule->clients.count % CLIENT_PORTS};
}

uint8_t conversation_index_of(const struct rule_layout *rule, struct end client)
{
    return (client.port - FIRST_CLIENT_PORT) * rule->clients.count + client.address -
           rule->clients.first;
}

static struct end server_of(const struct rule_layout *rule, uint32_t index)
{
    return (struct end){rule->servers.first + index % rule->servers.count, SERVER_PORT};
}

static uint32_t next_seq(const struct conversation *conversation, enum side side)
{
    uint64_t initial = (2ULL * conversation->index + side + 1) * GOLDEN_RATIO_64 >> 32;

    return (uint32_t)initial + conversation->sent[side];
}

void conversation_packet(const struct rule_layout *rule, const struct conversation *conversation,
                         enum side sender, enum side seen, uint8_t flags,
                         struct bench_packet *packet)
{
    enum side receiver = side_other(sender);
    bool through = seen != sender, direct = seen == REPLY && rule->rule->by == BY_DSR;
    struct end *client = sender == ORIGINAL ? &packet->src : &packet->dst;
    struct end *server = sender == ORIGINAL ? &packet->dst : &packet->src;

    *packet = (struct bench_packet){
        .src_mac = (through ? port_macs : router_macs)[seen],
        .dst_mac = (through ? router_macs : port_macs)[seen],
        .family = rule->families[seen],
        .protocol = rule->rule->protocol,
        .ttl = TTL - through,
    };
    if (seen == ORIGINAL || direct) {
        *client = client_of(rule, conversation->index);
        *server = server_of(rule, conversation->index);
    } else {
        *client = (struct end){conversation->source, conversation->source_port};
        *server = (struct end){conversation->destination, conversation->destination_port};
    }
    if (direct)
        packet->dst_mac = backend_mac(conversation->destination);
    if (direct && rule->rule->tunnelled) {
        packet->tunnel_src = DIRECT_PORT;
        packet->tunnel_dst = conversation->destination;
    }
    if (packet->protocol != IPPROTO_TCP)
        return;
    packet->flags = flags;
    packet->seq = next_seq(conversation, sender) + (through ? conversation->shift[sender] : 0);
    if (flags & TH_ACK)
        packet->ack =
            next_seq(conversation, receiver) + (through ? 0 : conversation->shift[receiver]);
}

static bool is_allowed_source(const struct rule_layout *rule, struct end client, struct end source)
{
    uint32_t number = source.address - rule->sources.first;

    if (rule->rule->by == BY_STATIC)
        return number == client.address - rule->clients.first && source.port == client.port;
    return rule->sources.count ? number < rule->sources.count : same_end(source, client);
}

static bool is_allowed_destination(const struct rule_layout *rule, struct end server,
                                   struct end destination)
{
    if (!rule_is_service(rule->rule))
        return same_end(destination, server);
    return destination.address - BACKENDS < BACKEND_COUNT && destination.port == BACKEND_PORT;
}

bool conversation_learn(const struct rule_layout *rule, struct conversation *conversation,
                        enum side sender, const struct bench_packet *first)
{
    conversation->shift[sender] = first->seq - next_seq(conversation, sender);
    if (sender == REPLY)
        return true;
    if (rule->rule->by == BY_DSR) {
        conversation->destination = DIRECT_BACKENDS + first->dst_mac.bytes[5];
        return conversation->destination - DIRECT_BACKENDS < BACKEND_COUNT;
    }
    conversation->source = first->src.address;
    conversation->source_port = first->src.port;
    conversation->destination = first->dst.address;
    conversation->destination_port = first->dst.port;
    return is_allowed_source(rule, client_of(rule, conversation->index), first->src) &&
           is_allowed_destination(rule, server_of(rule, conversation->index), first->dst);
}
