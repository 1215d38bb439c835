# A load balancer between the internet and a subnet of servers. See docs/balancer.md.
ports:
  wan:
    device: af_packet:eth0 # for a NIC that DPDK drives: pci:0000:3b:00.0
    addresses: [198.51.100.1/24]
  lan:
    device: af_packet:eth1
    addresses: [10.0.0.1/24]

routes:
  - {to: 0.0.0.0/0, via: 198.51.100.254}

pools:
  local: {addresses: [10.0.0.100-10.0.0.103]} # backends see connections from these

services:
  web:
    listen: 198.51.100.10:80
    pool: local
    synproxy: auto # answers with cookies while a SYN flood lasts
    health: {type: http, path: /healthz}
    backends:
      - {address: 10.0.0.11:8080, weight: 2}
      - 10.0.0.12:8080

  dns:
    listen: 198.51.100.10:53
    protocol: udp
    mode: dnat # backends see the client, and must route their replies through weir
    timeouts: {udp: 10s}
    backends: [10.0.0.21, 10.0.0.22]
