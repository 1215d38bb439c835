# Node a of three behind a router. The others differ only in `node` and the port's addresses.
# bird-node.conf and bird-router.conf go with it. See docs/cluster.md.

cluster:
  node: a
  key-file: /etc/weir/cluster.key    # head -c 32 /dev/urandom; the same on every node
  nodes:                             # addresses of the kernel, on a network of their own
    a: {address: 10.9.0.11:7400, backup: b}
    b: {address: 10.9.0.12:7400, backup: c}
    c: {address: 10.9.0.13:7400, backup: a}

ports:
  fabric:
    device: pci:0000:3b:00.0
    addresses: [192.0.2.11/24, "2001:db8:f::b/64"]
    host-allow: [tcp/179, udp/3784]  # BGP and BFD

routes:
  - {to: 0.0.0.0/0, via: 192.0.2.1}
  - {to: "::/0", via: "2001:db8:f::1"}

pools:
  local:
    nodes:
      a: [10.1.0.0/30, "fd00:1::/126"]
      b: [10.1.0.4/30, "fd00:1::4/126"]
      c: [10.1.0.8/30, "fd00:1::8/126"]

services:
  web:
    listen: 203.0.113.10:80
    pool: local
    health: {type: http}
    backends: [10.0.0.11, 10.0.0.12]
