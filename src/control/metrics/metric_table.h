/* Every metric. X(id, name after `weir_`, type, help) */
#pragma once

/* What services, backends and NAT rules all count, in this order. */
#define USAGE_METRICS(X, ID, name)                                                             \
    X(ID##_OPEN, name "_open_flows", gauge, "Flows that are not yet closed.")                  \
    X(ID##_CREATED, name "_flows_created_total", counter, "Flows opened.")                     \
    X(ID##_PACKETS, name "_packets_total", counter, "Packets from (in) and to (out) clients.") \
    X(ID##_BYTES, name "_bytes_total", counter, "IP bytes from (in) and to (out) clients.")

#define METRICS(X)                                                                               \
    X(BUILD, "build_info", gauge, "Always 1, labelled with the version.")                        \
    X(RECEIVED, "packets_received_total", counter, "Packets from ports and from the host.")      \
    X(GENERATED, "packets_generated_total", counter, "Packets that weir made.")                  \
    X(SENT, "packets_sent_total", counter, "Packets that a device took.")                        \
    X(CONSUMED, "packets_consumed_total", counter, "Packets that ended in weir or its host.")    \
    X(HELD, "packets_held", gauge, "Packets that wait for a next hop, a flow or fragments.")     \
    X(DROPS, "drops_total", counter, "Packets dropped, by reason.")                              \
    X(PROBLEMS, "problems_total", counter, "Faults noticed in the network, by kind.")            \
    X(FLOWS, "flows", gauge, "Flow records in use.")                                             \
    X(FLOWS_CLOSED, "flows_closed", gauge, "Records of closed flows, which make way if needed.") \
    X(FLOWS_CAPACITY, "flows_capacity", gauge, "Flow records that fit.")                         \
    X(FLOWS_CREATED, "flows_created_total", counter, "Flows opened.")                            \
    X(FLOWS_EXPIRED, "flows_expired_total", counter, "Flows that timed out.")                    \
    X(FLOWS_EVICTED, "flows_evicted_total", counter, "Flows that made way in a full table.")     \
    X(FLOWS_MEMORY, "flows_memory_bytes", gauge, "Memory that the flow tables take.")            \
    X(MAPPINGS, "mappings", gauge, "Endpoint-independent NAT mappings.")                         \
    X(PORT_BLOCKS, "port_blocks", gauge, "Port blocks and deterministic ranges in use.")         \
    X(PERSISTENT, "persistent_clients", gauge, "Clients that are remembered with a backend.")    \
    X(STATE_BYTES, "state_file_bytes", gauge, "The size of the state file.")                     \
    X(STATE_LAG, "state_file_lag_seconds", gauge, "Flows older than this outlive a crash.")      \
    X(STATE_ERRORS, "state_file_errors_total", counter, "Writes of it that failed.")             \
    X(STATE_DELAYS, "state_file_delays_total", counter, "Times that it fell behind.")            \
    X(NAT_LOG_RECORDS, "nat_log_records_total", counter, "Records that the NAT log has taken.")  \
    X(NAT_LOG_LOST, "nat_log_lost_total", counter, "Records that found their queue full.")       \
    X(NAT_LOG_ERRORS, "nat_log_errors_total", counter, "Writes and messages that failed.")       \
    X(NAT_LOG_BACKLOG, "nat_log_backlog_bytes", gauge, "Lines that wait for the disk.")          \
    X(WORKER_BUSY, "worker_busy_seconds_total", counter, "Time in turns that found work.")       \
    X(WORKER_RECEIVED, "worker_packets_received_total", counter, "Packets that it took in.")     \
    X(WORKER_HANDED_OFF, "worker_packets_handed_off_total", counter,                             \
      "Packets that it passed to another worker.")                                               \
    X(WORKER_FLOWS, "worker_flows", gauge, "Its flow records in use.")                           \
    X(PORT_UP, "port_up", gauge, "1 if the link is up.")                                         \
    X(RX_PACKETS, "port_receive_packets_total", counter, "Frames that the NIC received.")        \
    X(RX_BYTES, "port_receive_bytes_total", counter, "Bytes that the NIC received.")             \
    X(RX_MISSED, "port_receive_missed_total", counter, "Frames lost to a full receive queue.")   \
    X(RX_NO_BUFFER, "port_receive_no_buffer_total", counter, "Failures to get a packet buffer.") \
    X(RX_ERRORS, "port_receive_errors_total", counter, "Bad frames that the NIC received.")      \
    X(TX_PACKETS, "port_transmit_packets_total", counter, "Frames that the NIC sent.")           \
    X(TX_BYTES, "port_transmit_bytes_total", counter, "Bytes that the NIC sent.")                \
    X(TX_ERRORS, "port_transmit_errors_total", counter, "Frames that the NIC failed to send.")   \
    X(RSS_CHECKED, "port_rss_checked_total", counter, "Packets sampled for their queue.")        \
    X(RSS_MISPLACED, "port_rss_misplaced_total", counter, "Samples that were on the wrong one.") \
    X(ROUTES, "routes", gauge, "Prefixes that have a route.")                                    \
    X(ROUTE_EVENTS, "kernel_routes_events_total", counter, "What came of following the table.")  \
    X(GATEWAY_UP, "gateway_up", gauge, "1 if a gateway that weir watches answers.")              \
    X(POOL_USED, "pool_ports_in_use", gauge, "Ports that flows and mappings hold.")              \
    X(POOL_SIZE, "pool_ports", gauge, "The ports that it can hand out.")                         \
    X(POOL_FULL_COUNT, "pool_full_addresses", gauge, "Addresses that ran out lately.")           \
    X(POOL_FULL, "pool_address_full", gauge, "1 for an address that ran out lately.")            \
    X(CLUSTER_IN_SYNC, "cluster_in_sync", gauge, "1 once the node has its flows.")               \
    X(CLUSTER_EVENTS, "cluster_events_total", counter, "Copies, questions and refusals.")        \
    X(PEER_UP, "cluster_peer_up", gauge, "1 if it is connected and caught up.")                  \
    X(PEER_DIFFERS, "cluster_peer_config_differs", gauge, "1 if its configuration differs.")     \
    X(PEER_LAG, "cluster_peer_lag_seconds", gauge, "Its lag, while it is connected.")            \
    X(PEER_QUEUED, "cluster_peer_queued_bytes", gauge, "What waits to be sent to it.")           \
    X(PEER_SENT, "cluster_peer_records_sent_total", counter, "Flow records sent to it.")         \
    X(PEER_RECEIVED, "cluster_peer_records_received_total", counter, "Flow records from it.")    \
    X(PEER_OVERFLOWS, "cluster_peer_overflows_total", counter, "Times that it missed changes.")  \
    X(VRRP_MASTER, "vrrp_master", gauge, "1 while the node is master.")                          \
    X(VRRP_TRANSITIONS, "vrrp_transitions_total", counter, "Times that its role changed.")       \
    X(VRRP_ADVERTS, "vrrp_adverts_total", counter, "Adverts sent, received and refused.")        \
    X(PROTECT_FLOODED, "protect_flooded_addresses", gauge, "Those for which auto is on.")        \
    X(PROTECT_EVENTS, "protect_events_total", counter, "SYNs and cookies.")                      \
    X(FIREWALL_HITS, "firewall_hits_total", counter, "Connections allowed, or packets denied.")  \
    X(DNS_UP, "dns_up", gauge, "0 if the name's last lookup has failed, else 1.")                \
    X(DNS_LOOKUPS, "dns_lookups_total", counter, "Lookups of a service's name.")                 \
    X(DNS_FAILURES, "dns_failures_total", counter, "Lookups that failed or found no backend.")   \
    USAGE_METRICS(X, RULE, "rule")                                                               \
    USAGE_METRICS(X, SERVICE, "service")                                                         \
    X(SERVICE_HALF_OPEN, "service_half_open_flows", gauge, "Flows that are not yet answered.")   \
    X(SERVICE_ELIGIBLE, "service_eligible_backends", gauge, "Backends that may take new flows.") \
    X(SERVICE_UNREACHABLE, "service_unreachable_backends", gauge,                                \
      "Backends that weir cannot reach.")                                                        \
    X(SERVICE_PROXYING, "service_synproxy_active", gauge, "1 while SYNs get cookies.")           \
    X(SERVICE_EVENTS, "service_events_total", counter, "SYNs, cookies, retries and refusals.")   \
    USAGE_METRICS(X, BACKEND, "backend")                                                         \
    X(BACKEND_UP, "backend_up", gauge, "0 if its health check has failed, else 1.")              \
    X(BACKEND_FAILURES, "backend_connect_failures_total", counter, "New flows that it failed.")  \
    X(BACKEND_EJECTED, "backend_ejected", gauge, "1 while it is out for failing new flows.")     \
    X(BACKEND_EJECTIONS, "backend_ejections_total", counter, "Times that it was ejected.")       \
    X(BACKEND_DOWNS, "backend_downs_total", counter, "Times that it stopped working.")           \
    X(BACKEND_DOWN_SINCE, "backend_down_timestamp_seconds", gauge,                               \
      "Since when it has not worked, and why. Absent while it works.")                           \
    X(BACKEND_ELIGIBLE, "backend_eligible", gauge, "1 if it may take new flows.")

enum metric {
#define X(id, ...) METRIC_##id,
    METRICS(X)
#undef X
        METRIC_COUNT
};
