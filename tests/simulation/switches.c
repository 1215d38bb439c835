/* A failover pair's two switches, whose hosts believe the last ARP announcement. */
#include "weir/engine/vrrp.h"

#include "world.h"

enum { PROTOCOL_VRRP = 112, ARP_SENDER_LAST_BYTE = 17, VIRTUAL_HOST = 100 };

static bool is_plugged(const struct node *node, unsigned device)
{
    return node->harness && node->world->now_ms >= node->unplugged_until_ms[device];
}

bool switches_take(struct node *from, const struct frame *frame)
{
    struct world *world = from->world;
    struct node *other = &world->nodes[!from->number];
    struct packet_spec packet;

    if (!is_plugged(from, frame->device))
        return true;
    if (frame_type(frame) == ETHER_ARP &&
        frame->bytes[sizeof(struct ethernet) + ARP_SENDER_LAST_BYTE] == VIRTUAL_HOST) {
        if (world->gateways[frame->device] != from->number)
            say(world, "%c is the gateway on side %u", node_letter(from), frame->device);
        world->gateways[frame->device] = from->number;
    }
    if (!frame_read(frame, &packet) || packet.tuple.protocol != PROTOCOL_VRRP)
        return false;
    if (is_plugged(other, frame->device) && world->now_ms >= world->split_until_ms)
        frames_add(&other->waiting, frame);
    return true;
}

unsigned switches_choose(const struct world *world, unsigned device)
{
    unsigned node = world->gateways[device];

    return is_plugged(&world->nodes[node], device) ? node : NOWHERE;
}

void switches_tell_facts(struct node *node)
{
    unsigned down = !is_plugged(node, LAN) << LAN | !is_plugged(node, WAN) << WAN;

    for (unsigned device = LAN; device <= WAN; device++)
        if ((node->devices_down & ~down) >> device & 1)
            engine_announce(harness_engine(node->harness, 0), device);
    node->devices_down = down;
    engines_set_vrrp_facts(
        node->harness->engines,
        &(struct vrrp_facts){down, .drained = node->drained, .stopping = node->stop_ms});
}

void check_one_master(struct world *world)
{
    unsigned masters = 0, living = 0;

    FOR_EACH_NODE(node, world) {
        bool is_master =
            node->harness && engines_are_master(node->harness->engines, node->harness->now_ms);
        const struct node *other = &world->nodes[!node->number];

        living += node->harness != NULL;
        masters += is_master;
        if (is_master &&
            (world->gateways[LAN] != node->number || world->gateways[WAN] != node->number))
            complain(world, "the neighbors do not know that %c is master", node_letter(node));
        if (is_master && node->drained && other->harness && !other->drained)
            complain(world, "%c is master although it is drained", node_letter(node));
    }
    if (masters != RTE_MIN(living, 1u))
        complain(world, "there are %u masters", masters);
}
