ports:
  lan: {device: tap:lan, addresses: [10.0.0.1/24]}
resolvers: [10.0.0.53, "127.0.0.1:8600", "[::1]:53"]
pools:
  local: {addresses: [10.0.0.100]}
services:
  web:
    listen: 203.0.113.10:80
    pool: local
    backends:
      - {dns: "App.internal:8080", weight: 2}
      - 10.0.0.11
      - {dns: _web._tcp.service.consul., backup: true}
