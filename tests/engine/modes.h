/* For the model: a configuration with every mode, and what the manual promises of each. */
#pragma once

#include "weir/net/address.h"

static const char settings[] =
    "memory: {flows: 8192}\n"
    "ports:\n"
    "  lan: {device: 'tap:lan', addresses: [10.0.0.1/16, 'fd00::1/48']}\n"
    "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24, '2001:db8:1::1/64']}\n"
    "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}, {to: '::/0', via: '2001:db8:1::fe'}]\n"
    "timeouts: {tcp-time-wait: 20s, udp: 20s, icmp: 20s}\n"
    "pools:\n"
    "  local: {addresses: [10.0.9.0/31, 'fd00::9:0/127'], ports: 2000-2023}\n"
    "  mapped: {addresses: [198.51.100.16/31, '2001:db8:1::16/127'], ports: 1000-1099}\n"
    "  reused: {addresses: [198.51.100.20, '2001:db8:1::20'], ports: 1000-1015}\n"
    "x-four: &four {pool: local, backends: ['10.0.5.0:80', '10.0.5.1:80']}\n"
    "x-six: &six {pool: local, backends: ['[fd00::5:0]:80', '[fd00::5:1]:80']}\n"
    "x-dnat4: &dnat4 {mode: dnat, backends: ['10.0.5.0:80', '10.0.5.1:80']}\n"
    "x-dnat6: &dnat6 {mode: dnat, backends: ['[fd00::5:0]:80', '[fd00::5:1]:80']}\n"
    "services:\n"
    "  a: {<<: *four, listen: '192.0.2.1:1'}\n"
    "  b: {<<: *four, listen: '192.0.2.1:1', protocol: udp}\n"
    "  c: {<<: *six, listen: '[2001:db8::1]:1'}\n"
    "  d: {<<: *six, listen: '[2001:db8::1]:1', protocol: udp}\n"
    "  e: {<<: *six, listen: '192.0.2.1:2'}\n"
    "  f: {<<: *six, listen: '192.0.2.1:2', protocol: udp}\n"
    "  g: {<<: *four, listen: '[2001:db8::1]:2'}\n"
    "  h: {<<: *four, listen: '[2001:db8::1]:2', protocol: udp}\n"
    "  i: {<<: *four, listen: '192.0.2.1:3', synproxy: always}\n"
    "  j: {<<: *six, listen: '[2001:db8::1]:3', synproxy: always}\n"
    "  k: {<<: *four, listen: '192.0.2.1:4', client-address: proxy-v1}\n"
    "  l: {<<: *four, listen: '[2001:db8::1]:4', client-address: proxy-v1, synproxy: always}\n"
    "  m: {<<: *four, listen: '192.0.2.1:5', client-address: toa, synproxy: always}\n"
    "  n: {<<: *six, listen: '[2001:db8::1]:5', client-address: toa}\n"
    "  o: {<<: *dnat4, listen: '192.0.2.1:6-7'}\n"
    "  p: {<<: *dnat4, listen: '192.0.2.1:6-7', protocol: udp}\n"
    "  q: {<<: *dnat6, listen: '[2001:db8::1]:6', synproxy: always}\n"
    "  r: {<<: *dnat6, listen: '[2001:db8::1]:6', protocol: udp}\n"
    "  s: {listen: '192.0.2.1:8', mode: dsr, backends: [10.0.6.1],\n"
    "      timeouts: {tcp-close-wait: 20s}}\n"
    "  t: {listen: '[2001:db8::1]:8', mode: dsr, protocol: udp, backends: ['fd00::6:1']}\n"
    "  u: {listen: '[2001:db8::1]:9', mode: ipip, backends: [10.0.6.1],\n"
    "      timeouts: {tcp-close-wait: 20s}}\n"
    "  v: {listen: '192.0.2.1:9', mode: gue, protocol: udp, backends: ['fd00::6:1']}\n"
    "snat:\n"
    "  open: {from: [10.0.1.0/24, 'fd00::1:0/112'], out: wan, pool: mapped}\n"
    "  tight: {from: [10.0.2.0/24, 'fd00::2:0/112'], out: wan, pool: reused,\n"
    "          mapping: per-destination}\n"
    "nat64: {six: {prefix: '64:ff9b::/96', out: wan, pool: mapped}}\n"
    "static-nat:\n"
    "  four: {inside: 10.0.3.0/24, outside: 198.18.3.0/24, out: wan}\n"
    "  six: {inside: 'fd00::3:0/112', outside: '2001:db8:3::/112', out: wan}\n";

enum { TCP = 1, UDP = 2, PING = 4, ANY = TCP | UDP | PING };

enum trick {
    COOKIES = 1,
    HEADER = 2,
    TOA = 4,
    ONE_WAY = 8,
    MAPPED = 16, /* one public endpoint for each inside one, whatever the destination */
    NO_FLOW = 32,
};

/* Where NULL or zero stands for what the server sees, it is what the client sent. */
struct mode {
    const char *clients; /* this address and the next */
    const char *to;
    uint16_t port; /* or any of two */
    unsigned protocols;
    const char *sources; /* prefixes, as are the servers */
    struct port_range source_ports;
    const char *servers;
    uint16_t server_port;
    unsigned tricks;
};

#define CLIENT4 "203.0.113.2", "192.0.2.1"
#define CLIENT6 "2001:db8:7::2", "2001:db8::1"
#define FULLNAT4 "10.0.9.0/31", {2000, 2023}, "10.0.5.0/31", 80
#define FULLNAT6 "fd00::9:0/127", {2000, 2023}, "fd00::5:0/127", 80
#define KEPT \
    NULL,    \
    {        \
        0, 0 \
    }

static const struct mode modes[] = {
    {CLIENT4, 1, TCP | UDP, FULLNAT4, 0},
    {CLIENT6, 1, TCP | UDP, FULLNAT6, 0},
    {CLIENT4, 2, TCP | UDP, FULLNAT6, 0},
    {CLIENT6, 2, TCP | UDP, FULLNAT4, 0},
    {CLIENT4, 3, TCP, FULLNAT4, COOKIES},
    {CLIENT6, 3, TCP, FULLNAT6, COOKIES},
    {CLIENT4, 4, TCP, FULLNAT4, HEADER},
    {CLIENT6, 4, TCP, FULLNAT4, HEADER | COOKIES},
    {CLIENT4, 5, TCP, FULLNAT4, TOA | COOKIES},
    {CLIENT6, 5, TCP, FULLNAT6, TOA},
    /* These two lead to the same backends, so a client's port cannot always stay. */
    {CLIENT4, 6, TCP | UDP, NULL, {1000, UINT16_MAX}, "10.0.5.0/31", 80, 0},
    {CLIENT4, 7, TCP | UDP, NULL, {1000, UINT16_MAX}, "10.0.5.0/31", 80, 0},
    {"10.0.4.2", "192.0.2.1", 6, TCP | UDP, "192.0.2.1", {1000, UINT16_MAX}, "10.0.5.0/31", 80, 0},
    {CLIENT6, 6, TCP, KEPT, "fd00::5:0/127", 80, COOKIES},
    {CLIENT6, 6, UDP, KEPT, "fd00::5:0/127", 80, 0},
    {CLIENT4, 8, TCP, KEPT, NULL, 0, ONE_WAY},
    {CLIENT6, 8, UDP, KEPT, NULL, 0, ONE_WAY},
    {CLIENT6, 9, TCP, KEPT, NULL, 0, ONE_WAY},
    {CLIENT4, 9, UDP, KEPT, NULL, 0, ONE_WAY},
    {"10.0.1.2", "203.0.113.9", 0, ANY, "198.51.100.16/31", {1000, 1099}, NULL, 0, MAPPED},
    {"fd00::1:2", "2001:db8:7::9", 0, ANY, "2001:db8:1::16/127", {1000, 1099}, NULL, 0, MAPPED},
    {"fd00::4:2",
     "64:ff9b::cb00:7109",
     0,
     ANY,
     "198.51.100.16/31",
     {1000, 1099},
     "203.0.113.9",
     0,
     MAPPED},
    {"10.0.2.2", "203.0.113.9", 0, ANY, "198.51.100.20", {1000, 1015}, NULL, 0, 0},
    {"fd00::2:2", "2001:db8:7::9", 0, ANY, "2001:db8:1::20", {1000, 1015}, NULL, 0, 0},
    {"10.0.3.2", "203.0.113.9", 0, ANY, "198.18.3.2/31", {0, 0}, NULL, 0, NO_FLOW},
    {"fd00::3:2", "2001:db8:7::9", 0, ANY, "2001:db8:3::2/127", {0, 0}, NULL, 0, NO_FLOW},
    {"203.0.113.2", "198.18.3.7", 0, ANY, KEPT, "10.0.3.7", 0, NO_FLOW},
    {"2001:db8:7::2", "2001:db8:3::7", 0, ANY, KEPT, "fd00::3:7", 0, NO_FLOW},
};
