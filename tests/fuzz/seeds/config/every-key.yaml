workers: [5, 5]
idle: poll
control: {cpu: 0, socket: "/run/a b"}
memory: {hugepages: off, flows: 9, neighbors: 8, fragments: 7}
vrrp:
  id: 7
  priority: 9
  version: 2
  interval: 2s
  preempt: true
  password: eight888
  peers: [10.0.0.3]
eal-args: ["--log-level", "lib.*:debug"]
icmp-rate: 0
ipv6-min-mtu: 1500
ports:
  dmz:
    device: {parent: wan, vlan: 7}
    mtu: 1500
    clamp-mss: true
    host-interface: none
  wan:
    device: "vdev:net_null0,size=64"
    addresses: [10.0.0.1/8, "fd00::1/64"]
    virtual-addresses: [10.0.0.9, "fe80::9"]
    vrrp-id: 8
    vrrp-ipv6-id: 9
    mac: "02:00:00:00:00:01"
    mtu: 9000
    clamp-mss: 1400
    host-interface: up0
    host-allow: [tcp/22, udp/1-9]
  xl:
    device:
      bond: ["pci:0000:5e:00.0", vdev:net_null1]
      mode: lacp
routes:
  - {to: 0.0.0.0/0, via: 10.0.0.2}
  - {to: "::/0", via: "fe80::1", port: dmz}
  - {to: "::/0", from: "fd00:9::/64", via: ["fe80::1%dmz", "fd00::2"], metric: 7}
neighbors: {"fd00::2": "02:00:00:00:00:02"}
forwarding:
  - [dmz, wan]
firewall:
  - {name: mail, from: [dmz], to: [wan, xl], source: [10.0.0.0/24], deny: [tcp/25, ip/89]}
  - {destination: ["::/0", 10.0.0.7], allow: [icmp, udp/1-9]}
  - {deny: [all]}
protect:
  hosted:
    to: [192.0.2.0/25, "2001:db8:77::/48"]
    out: [wan]
    synproxy: always
    synproxy-auto: {syn-rate: 9}
pools:
  none:
    addresses: [10.1.0.1-10.1.0.2, "fd00:1::/126"]
    ports: 2000-3000
  public:
    addresses: [192.0.2.0/30]
services:
  "null":
    listen: "[fd00:9::1]:*"
    pool: none
    scheduler: source-hash
    persistence: {timeout: 1d2h3m4s5ms, ipv4-prefix: 24, ipv6-prefix: 0}
    reply-via: sender
    client-address: toa
    toa-kind: 200
    synproxy: auto
    synproxy-auto: {syn-rate: 1, half-open: 2, table-fill: 3}
    allow: [0.0.0.0/0]
    deny: [10.2.0.1]
    max-connections: 4
    source-rate: {rate: 5, burst: 6}
    reset-on-timeout: false
    health:
      type: https
      port: 1
      path: "/?a=#b"
      host: none
      status: [204, 300-302]
      verify: true
      ca-file: /ca.pem
      expect: "\"up\"\r\n"
      interval: 1s
      timeout: 2s
      fall: 1
      rise: 1
      initial: down
    retries: 2
    eject: {failures: 3, time: 5s, max-time: 1m}
    slow-start: 30s
    min-healthy: 2
    fail-open: true
    backends:
      - {address: "[fd00::5]:80", weight: 0, backup: true, max-connections: 1, drain: true}
      - 10.0.0.5
      - {address: 10.0.0.6, health: none}
      - {address: 10.0.0.7, health: {type: dns, name: ".", record: TXT}, health-port: 53}
      - {address: 10.0.0.8, health: {type: exec, command: [sh, "-c", "a\n\u001b b", "", "null"], user: u, exit-status: [0, 3-9]}}
  "ü: {\\} # '":
    listen: 203.0.113.1:53
    protocol: udp
    mode: gue
    one-packet: true
    hairpin: false
    gue-port: 1
    timeouts: {udp: 1s, udp/53: 5s}
    health: {type: udp, target: service, send: hex:00ff}
snat:
  office:
    from: [10.0.0.0/24]
    except: [172.16.0.0/12]
    out: wan
    pool: public
    filtering: address-dependent
    host-flows: 1
    host-ports: 2
    host-prefix: {ipv4: 30, ipv6: 56}
    port-block: 1
static-nat:
  six: {inside: "fd01::/48", outside: "2001:db8::/48", out: wan, checksum-neutral: true}
nat64:
  v6: {prefix: "fd64::/64", out: wan, pool: none, mapping: per-destination}
nat-log: {file: "/var/log/a b", ipfix: 127.0.0.1:4739}
timeouts: {tcp-syn-sent: 1s, tcp-syn-received: 2s, tcp-established: 3s, tcp-fin-wait: 4s}
