/* The table of scenarios. */
#include "scenario.h"

#include "load.h"

#define TCP IPPROTO_TCP
#define UDP IPPROTO_UDP

enum { THOUSAND = 1000, MILLION = 1000000 };

static const struct bench_rule
    fullnat = {BY_FULLNAT, IPV4, TCP, .proxied = false},
    fullnat6 = {BY_FULLNAT, IPV6, TCP, .proxied = false},
    proxied = {BY_FULLNAT, IPV4, TCP, true, .setting = "synproxy: always"},
    dnat = {BY_DNAT, IPV4, TCP, .proxied = false},
    persistent_dnat = {BY_DNAT, IPV4, TCP, false, .setting = "persistence: 10s"},
    dsr = {BY_DSR, IPV4, TCP, .proxied = false}, ipip = {BY_DSR, IPV4, TCP, .tunnelled = true},
    snat = {BY_SNAT, IPV4, UDP, false, .setting = "mapping: endpoint-independent"},
    per_destination = {BY_SNAT, IPV4, UDP, false, .setting = "mapping: per-destination"},
    limited_snat = {BY_SNAT, IPV4, TCP, false, .setting = "host-flows: 60000"},
    nat64 = {BY_NAT64, IPV6, UDP, .proxied = false},
    stateless = {BY_STATIC, IPV4, UDP, .proxied = false};

/* clang-format off */
const struct scenario scenarios[] = {
    {"fullnat-1k", "FULLNAT, TCP", &steady_load, {&fullnat}, .flows = THOUSAND},
    {"fullnat-1m", "FULLNAT, TCP", &steady_load, {&fullnat}, .flows = MILLION},
    {"fullnat6-1k", "FULLNAT, TCP, IPv6", &steady_load, {&fullnat6}, .flows = THOUSAND},
    {"fullnat6-1m", "FULLNAT, TCP, IPv6", &steady_load, {&fullnat6}, .flows = MILLION},
    {"mixed-sizes-1m", "FULLNAT, TCP, frames of 64, 594 and 1518 bytes",
     &steady_load, {&fullnat}, .flows = MILLION, .mixed_sizes = true},
    {"two-workers-1k", "FULLNAT, TCP, each packet steered to its owner",
     &steady_load, {&fullnat}, .flows = THOUSAND, .workers = 2},
    {"two-workers-1m", "FULLNAT, TCP, each packet steered to its owner",
     &steady_load, {&fullnat}, .flows = MILLION, .workers = 2},
    {"hand-off-1k", "FULLNAT, TCP, two workers, each packet handed off",
     &steady_load, {&fullnat}, .flows = THOUSAND, .workers = 2, .misdirected_percent = 100},
    {"hand-off-1m", "FULLNAT, TCP, two workers, each packet handed off",
     &steady_load, {&fullnat}, .flows = MILLION, .workers = 2, .misdirected_percent = 100},
    {"dnat-1m", "DNAT, TCP", &steady_load, {&dnat}, .flows = MILLION},
    {"dnat-two-workers-1m", "DNAT, TCP, each packet steered as RSS would",
     &steady_load, {&dnat}, .flows = MILLION, .workers = 2},
    {"dsr-1m", "direct return, TCP", &steady_load, {&dsr}, .flows = MILLION},
    {"ipip-1m", "direct return by IPIP, TCP", &steady_load, {&ipip}, .flows = MILLION},
    {"snat-1m", "source NAT, UDP, endpoint-independent", &steady_load, {&snat}, .flows = MILLION},
    {"snat-two-workers-1m", "source NAT, UDP, endpoint-independent, steered as RSS would",
     &steady_load, {&snat}, .flows = MILLION, .workers = 2},
    {"snat-per-destination-1m", "source NAT, UDP, per destination",
     &steady_load, {&per_destination}, .flows = MILLION},
    {"snat-10m", "source NAT, UDP, endpoint-independent",
     &steady_load, {&snat}, .flows = 10 * MILLION},
    {"nat64-1m", "NAT64, UDP", &steady_load, {&nat64}, .flows = MILLION},
    {"static-1", "stateless NAT, UDP, 1 mapping",
     &steady_load, {&stateless}, .flows = THOUSAND, .mappings = 1},
    {"static-1k", "stateless NAT, UDP, 1,000 mappings",
     &steady_load, {&stateless}, .flows = THOUSAND, .mappings = THOUSAND},
    {"static-100k", "stateless NAT, UDP, 100,000 mappings",
     &steady_load, {&stateless}, .flows = 100 * THOUSAND, .mappings = 100 * THOUSAND},
    {"new-flows-1m", "FULLNAT SYNs that fill the table",
     &filling_load, {&fullnat}, .flows = MILLION},
    {"new-snat-flows-1m", "source NAT, UDP, endpoint-independent: flows that fill the table",
     &filling_load, {&snat}, .flows = MILLION},
    {"connections-1m", "whole FULLNAT connections: open, data, close, expiry",
     &connection_load, {&fullnat}, .flows = MILLION},
    {"proxied-connections-1m", "whole connections through the SYN proxy",
     &connection_load, {&proxied}, .flows = MILLION},
    {"syn-proxied-1k", "FULLNAT, TCP that was opened through the SYN proxy",
     &steady_load, {&proxied}, .flows = THOUSAND},
    {"syn-cookies", "forged SYNs, each answered with a cookie",
     &cookie_load, {&proxied}, .flows = 0},
    {"syn-flood", "nine forged SYNs to each packet of old and new connections",
     &flood_load, {&proxied}, .flows = THOUSAND},
    {"soak", "100 million flows of every mode come and go (runs only if named)", &soak_load,
     {&fullnat, &fullnat6, &proxied, &persistent_dnat, &dsr, &snat, &limited_snat, &nat64},
     .flows = MILLION, .workers = 3, .misdirected_percent = 10, .only_by_name = true},
    {"pause-expiry-1m", "the longest turn while all FULLNAT flows time out",
     &expiry_load, {&fullnat}, .flows = MILLION},
    {"pause-snat-expiry-1m", "the longest turn while all source NAT flows time out",
     &expiry_load, {&snat}, .flows = MILLION},
    {"pause-reload-1m", "the longest turn while reloads change all flows, then end them",
     &reload_load, {&fullnat}, .flows = MILLION},
    {"pause-listing-1m", "the longest turn while all flows are listed, searched and flushed",
     &listing_load, {&fullnat}, .flows = MILLION},
};
/* clang-format on */

const size_t scenario_count = RTE_DIM(scenarios);
