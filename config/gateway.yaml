# An office's gateway to the internet. See docs/gateway.md.
ports:
  wan:
    device: af_packet:eth0 # for a NIC that DPDK drives: pci:0000:3b:00.0
    addresses: [198.51.100.1/24]
    clamp-mss: true
  lan:
    device: af_packet:eth1
    addresses: [10.0.0.1/24, "2001:db8:10::1/64"]
    host-allow: [tcp/22] # ssh to this machine, from the office only

routes:
  - {to: 0.0.0.0/0, via: 198.51.100.254}

pools:
  public: {addresses: [198.51.100.1]} # the port's own address will do

snat:
  office: {from: [10.0.0.0/24], out: wan, pool: public}

nat64: # IPv6-only hosts reach IPv4 through 64:ff9b::/96
  office6: {out: wan, pool: public}

static-nat: # a server with a public address of its own
  mail: {inside: 10.0.0.25, outside: 198.51.100.25, out: wan}

services: # a forwarded port
  vpn: {listen: 198.51.100.1:51820, protocol: udp, mode: dnat, backends: [10.0.0.30]}
