/*
 * What two peers say once TLS has let them in, from their hellos into the engines. The input is a
 * stream of frames. A few kinds that weir skips also make something happen here.
 */
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>

#include "weir/config/edit.h"

#include "cluster/state.h"
#include "node.h"

enum { PEERS = 2, HEADER_SIZE = 3 };

enum cue {
    CUE_OTHER_PEER = 0xf0, /* says what follows */
    CUE_PACKETS,           /* with the TCP flags in the body */
    CUE_PAUSE,
    CUE_OWN_FLOWS,
    CUE_REMOVE_BACKEND,
};

static struct node *node;
static struct bufferevent *pair[2];

/* These two take the place of the libraries', so that a channel runs over a pair in memory. */
struct bufferevent *bufferevent_openssl_socket_new(struct event_base *base, evutil_socket_t fd,
                                                   SSL *ssl, enum bufferevent_ssl_state state,
                                                   int options)
{
    (void)fd, (void)state;
    SSL_free(ssl);
    bufferevent_pair_new(base, options, pair);
    return pair[0];
}

int SSL_session_reused(const SSL *ssl)
{
    (void)ssl;
    return true;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    node = node_start();
    return 0;
}

static struct bufferevent *call_node(void)
{
    links_accept(node->running.cluster, 0, &(struct addr){0});
    bufferevent_trigger_event(pair[0], BEV_EVENT_CONNECTED, 0);
    bufferevent_enable(pair[1], EV_READ | EV_WRITE);
    return pair[1];
}

/* Enough rounds for a contest to go from worker to worker. */
static void settle(uint64_t pause_ms)
{
    for (unsigned round = 0; round < 4; round++) {
        event_active(node->running.cluster->links.tick, EV_TIMEOUT, 0);
        node_settle(node, round ? 0 : pause_ms);
    }
}

static void remove_backend(void)
{
    struct config *draft = config_copy(node->running.config);
    struct error error;

    if (config_remove_backend(draft, "web", "10.0.0.12", &error))
        REQUIRE(running_commit(&node->running, draft, TEARDOWN_NOW, &error), "%s", error.text);
    else
        config_free(draft);
}

static void act_on(enum cue cue, uint8_t argument)
{
    settle(cue == CUE_PAUSE ? 10 * argument : 0);
    if (cue == CUE_PACKETS)
        node_use_flows(node, argument);
    else if (cue == CUE_OWN_FLOWS)
        node_open_flows(node);
    else if (cue == CUE_REMOVE_BACKEND)
        remove_backend();
}

/* A frame that its reader cannot take would end the link again after every resend. */
static void require_sense(struct evbuffer *said)
{
    struct codec stream = {.at = evbuffer_pullup(said, -1)};

    for (size_t left = evbuffer_get_length(said); left;) {
        struct sync_message message = {0};
        uint16_t size = 0;
        uint8_t kind = 0;

        stream.end = stream.at + left;
        codec_u8(&stream, &kind);
        codec_u16(&stream, &size);
        REQUIRE(size <= FRAME_BODY_MAX && (size_t)HEADER_SIZE + size <= left, "%u bytes", size);
        stream.end = stream.at + size;
        message.kind = kind - FRAME_FLOW;
        if (kind >= FRAME_FLOW && kind <= FRAME_NOT_YET)
            sync_message_code(&stream, &message);
        REQUIRE(!stream.failed, "weir cannot read its own frame of kind %u", kind);
        stream.at = stream.end;
        left -= HEADER_SIZE + size;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bufferevent *peers[PEERS] = {call_node(), call_node()};
    unsigned speaker = 0;

    for (size_t step; size; data += step, size -= step) {
        step = size < HEADER_SIZE ? size : RTE_MIN(size, HEADER_SIZE + 256U * data[1] + data[2]);
        bufferevent_write(peers[speaker], data, step);
        if (data[0] >= CUE_OTHER_PEER && data[0] <= CUE_REMOVE_BACKEND)
            act_on(data[0], data[step - 1]);
        speaker ^= data[0] == CUE_OTHER_PEER;
    }
    settle(0);
    node_use_flows(node, TCP_ACK);
    settle(0);
    for (unsigned i = 0; i < PEERS; i++) {
        require_sense(bufferevent_get_input(peers[i]));
        bufferevent_flush(peers[i], EV_WRITE, BEV_FINISHED);
        bufferevent_free(peers[i]);
    }
    settle(0);
    node_reset(node);
    return 0;
}
