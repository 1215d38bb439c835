# Node a of a failover pair on two switches. Node b differs only in `node`, `priority` and the
# ports' `addresses`. See docs/pair.md.

vrrp:
  id: 51                             # no other VRRP router on these networks may have it
  priority: 150                      # 100 on b

cluster:                             # without this, a failover loses the open connections
  node: a
  key-file: /etc/weir/cluster.key    # head -c 32 /dev/urandom; the same on both
  nodes:
    a: {address: 10.0.0.3:7400}
    b: {address: 10.0.0.4:7400}

ports:
  wan:
    device: pci:0000:3b:00.0
    addresses: [198.51.100.3/24, "2001:db8:1::3/64"]
  lan:
    device: pci:0000:3b:00.1
    addresses: [10.0.0.3/24, "fd00:2::3/64"]
    virtual-addresses: [10.0.0.1, "fd00:2::1"]   # the servers' gateway

routes:
  - {to: 0.0.0.0/0, via: 198.51.100.254}
  - {to: "::/0", via: "2001:db8:1::fe"}

pools:
  local: {addresses: [10.0.0.100, "fd00:2::100"]}
  public: {addresses: [198.51.100.16, "2001:db8:1::16"]}

services:
  web:
    listen: 198.51.100.10:80
    pool: local
    health: {type: http}
    backends: [10.0.0.11, 10.0.0.12]

snat:
  servers: {from: [10.0.0.0/24, "fd00:2::/64"], out: wan, pool: public}
