x-base: &base {mode: dnat, health: ping, persistence: 5m, source-rate: 10}
control: {metrics: 127.0.0.1:9480, state-file: /a}
cluster:
  node: a
  key-file: /k
  nodes:
    a: {address: 10.9.0.1:7400, backup: b}
    b: {address: 10.9.0.2:7400, backup: a}
announce: {enabled: false, table: 300, stall: 2s, linger: 0}
ports:
  wan: {device: af_xdp:eth0, addresses: [192.0.2.1/24]}
forwarding: true
pools:
  shared:
    nodes:
      a: [10.1.0.0/30, "fd00:1::1"]
      b: [10.1.0.4/30, "fd00:1::2"]
  second: {addresses: 203.0.113.2, ports: 1024-9999}
  public: {addresses: 203.0.113.9}
services:
  web: {listen: 203.0.113.1:80, pool: shared, scheduler: least-connections,
        backends: [10.0.0.1, 10.0.0.2:81]}
  ssh:
    <<: *base
    listen: 203.0.113.2:22
    active: b
    pool: second
    backends: &one [10.0.0.3]
  ftp: {<<: [*base], listen: 203.0.113.2:20-21, active: b, backends: *one}
  tun: {listen: 203.0.113.3:*, mode: ipip, scheduler: round-robin, backends: "fd00::3"}
snat:
  office: {from: 10.0.0.0/24, out: wan, pool: public, active: b}
nat64:
  six: {from: "fd00::/64", out: wan, pool: public, active: b}
