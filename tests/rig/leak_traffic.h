/*
 * Random traffic whose hosts remember. They keep sockets that weir has forgotten and go on writing
 * on them, packets are lost or come late, and half of the clients misbehave. Every byte and segment
 * bears the tag of the client whose conversation it belongs to, so leak_check.c can tell from any
 * packet whether it has reached the party that it was sent to.
 */
#pragma once

#include "harness.h"
#include "rng.h"
#include "socket.h"

enum {
    CLIENT_HOSTS = 4,
    CLIENT_PORTS = 4,
    /* One more, which keeps out of the traffic and connects after it. */
    NEWCOMER = CLIENT_HOSTS * CLIENT_PORTS,
    CLIENTS,
    /* No tag is a character of a forged header. A segment that weir has made has none. */
    FIRST_TAG = 128,
    NO_TAG = 0,
    SERVICE_PORT = 80,
    SERVER_SOCKETS = 48,
    SESSIONS = 24,
    TOA_KIND = 254,
};

enum told { TOLD_NOTHING, TOLD_PROXY_V1, TOLD_PROXY_V2, TOLD_TOA };

/* One way through weir. */
struct leak_mode {
    const char *name;
    const char *rules;   /* for the configuration, which has the pools `local` and `public` */
    const char *clients; /* the first address */
    const char *to;      /* at port 80 */
    enum told told;      /* how servers learn their clients' addresses */
    bool two_ports;      /* 81 leads to the same servers */
    bool has_udp;
    bool keeps_source; /* or its port, so a tuple seldom passes to another client */
    bool one_way;
};

enum cookies { COOKIES_NEVER, COOKIES_SOMETIMES, COOKIES_ALWAYS };

/* What the second server does with new connections, for a while. */
enum ailment { AILS_NOT, AILS_REFUSING, AILS_SILENTLY, AILS_SLOWLY, AILMENTS };

struct leak_conditions {
    unsigned workers;
    enum cookies cookies; /* the servers' own */
    bool cramped;         /* the table and the pools are tiny */
    bool traced;
    bool clustered;
};

struct client {
    struct addr addr;
    be16 port;
    struct socket sockets[2]; /* to port 80 and to 81 */
    bool misbehaves;
    bool stays_silent;      /* it answers nothing, so it completes no handshake */
    uint32_t gaps[4];       /* from its own ISN to a server's, in the last SYN-ACKs that it got */
    uint32_t guesses[64];   /* its last ones, which weir may send back to it */
    struct socket replaced; /* weir may still carry its connection */
    unsigned gap_count, guess_count;
    uint64_t received;
};

/* A server's side of a UDP conversation. It outlasts weir's timeout. */
struct session {
    struct socket socket;
    unsigned state_losses; /* as it last heard from its client */
};

/* What happened, so that a test can tell that it exercised something. */
struct leak_totals {
    unsigned connections, cookies_accepted, addresses_told;
    unsigned stale_writes; /* on a socket whose tuple weir has given to another client */
    unsigned errors_heard, datagrams_heard;
    bool has_retried; /* and the flow was then served */
};

/* Numbers that a server has sent lately. */
struct numbers {
    uint32_t seq, ack;
    uint8_t tag;
};

struct leak_traffic {
    const struct leak_mode *mode;
    struct leak_conditions conditions;
    struct rng rng;
    struct harness *harness, *backup;
    struct wire wire;
    struct frames late;
    bool verbose;
    bool split;            /* what comes from inside goes to the backup */
    bool lossless;         /* nothing is lost or late */
    unsigned state_losses; /* how often weir has lost even its memory of which ports were used */
    unsigned layout;       /* of pools and routes */
    enum ailment ailment;
    struct client clients[CLIENTS];
    struct socket servers[SERVER_SOCKETS];
    struct session sessions[SESSIONS];
    struct numbers numbers[16];
    unsigned numbers_count;
    struct leak_totals totals;
};

/* leak_traffic.c */

struct leak_traffic *leak_traffic_start(const struct leak_mode *mode,
                                        const struct leak_conditions *conditions, struct rng rng);
void leak_traffic_step(struct leak_traffic *traffic);
/* Asserts that a new client is served, whatever sockets are left, and that weir then drains. */
void leak_traffic_stop(struct leak_traffic *traffic);
/* The client for which weir now keeps the tuple that a server sends, or NO_TAG. */
uint8_t leak_traffic_holder(struct leak_traffic *traffic, const struct tuple *reply);
unsigned device_of(const struct addr *host);

/* leak_clients.c */

void clients_start(struct leak_traffic *traffic);
struct client *client_at(struct leak_traffic *traffic, const struct addr *addr, be16 port);
void client_connect(struct leak_traffic *traffic, struct client *client, struct socket *socket);
void clients_act(struct leak_traffic *traffic);
void client_hear(struct leak_traffic *traffic, struct client *client,
                 const struct packet_spec *packet);

/* leak_servers.c */

void servers_act(struct leak_traffic *traffic);
void servers_hear(struct leak_traffic *traffic, const struct packet_spec *packet);

/* leak_check.c */

enum { HEADER_MAX = 108 };

/* The PROXY header that a server must get for a client. Its size is zero if there is none. */
unsigned expected_header(const struct leak_traffic *traffic, uint8_t tag,
                         uint8_t header[HEADER_MAX]);
void note_numbers(struct leak_traffic *traffic, const struct packet_spec *from_server);
void check_for_client(const struct leak_traffic *traffic, const struct client *client,
                      const struct packet_spec *packet);
/* For the segment that has completed a server's handshake. */
void check_accepted(struct leak_traffic *traffic, const struct socket *server,
                    const struct packet_spec *segment);
void check_read_by_server(struct leak_traffic *traffic, const struct socket *server,
                          struct delivery delivery);

static inline uint8_t client_tag(const struct leak_traffic *traffic, const struct client *client)
{
    return FIRST_TAG + (client - traffic->clients);
}
