# Example alert rules for Prometheus. List this file under `rule_files`, and scrape
# `control.metrics` in a job named weir.
groups:
  - name: weir
    rules:
      - alert: WeirDown
        expr: up{job="weir"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "weir on {{ $labels.instance }} does not answer."}
      - alert: WeirShortOfSomething
        expr: >
          rate(weir_drops_total{reason=~"flow-table-full|ports-exhausted|neighbor-table-full|hold-full|handoff-full|no-buffer|tx-full"}[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: "Packets are dropped as {{ $labels.reason }}. Run `weirctl drops`."}
      - alert: WeirPoolAddressFull
        expr: weir_pool_full_addresses > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Pool {{ $labels.pool }} has an address with no port to spare."}
      - alert: WeirFlowTableFilling
        expr: (weir_flows - weir_flows_closed) / weir_flows_capacity > 0.8
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Open flows fill {{ $value | humanizePercentage }} of the table."}
      - alert: WeirServiceWithoutBackends
        expr: weir_service_eligible_backends == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "Service {{ $labels.service }} has no backend for new flows."}
      - alert: WeirBackendDown
        expr: weir_backend_up == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.backend }} of {{ $labels.service }} fails its check."}
      - alert: WeirBackendEjected
        expr: avg_over_time(weir_backend_ejected[5m]) > 0.5
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.backend }} of {{ $labels.service }} fails new flows."}
      - alert: WeirBackendsUnreachable
        expr: weir_service_unreachable_backends > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "weir has no working path to backends of {{ $labels.service }}."}
      - alert: WeirStateFileBehind
        expr: weir_state_file_lag_seconds > 2
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A crash would end connections: the state file's disk is full or slow."}
      - alert: WeirBackendHasNoReturnRoute
        expr: weir_backend_down_timestamp_seconds{state="no-return-route"}
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.backend }} of {{ $labels.service }} passes its check, but {{ $labels.cause }}."
          description: Route that address from the backend to weir, and let it through the backend's firewall.
      - alert: WeirBackendFailsConnections
        expr: weir_backend_down_timestamp_seconds{state="failing"}
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.backend }} of {{ $labels.service }} accepts no connection: {{ $labels.cause }}."}
      - alert: WeirBackendFlaps
        expr: increase(weir_backend_downs_total[1h]) > 4
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.backend }} of {{ $labels.service }} keeps going down. See `weirctl services`."}
      - alert: WeirAddressConflict
        expr: increase(weir_problems_total{problem="address-conflict"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Another host claims an address of {{ $labels.instance }}."
          description: "`weirctl problems` names its MAC. Take the address off that host."
      # On the Internet, a few clients always have such a path.
      - alert: WeirTooBigIgnored
        expr: increase(weir_problems_total{problem="too-big-ignored"}[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Senders ignore the MTU that {{ $labels.instance }} tells them, so their connections hang."
          description: "`weirctl problems` names them. Let ICMP errors reach them, or set `clamp-mss`."
      - alert: WeirMtuBlackHole
        expr: increase(weir_problems_total{problem="mtu-black-hole"}[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Large packets are lost beyond {{ $labels.instance }}, so connections hang."
          description: "`weirctl problems` names the path. Correct its MTUs, or set `clamp-mss`."
      # Scans and stray packets cause a trickle of these two.
      - alert: WeirNeighborUnresolved
        expr: >
          rate(weir_drops_total{reason="neighbor-unresolved"}[2m]) > 0.1 unless
          rate(weir_drops_total[2m]) < ignoring (reason) group_left rate(weir_packets_received_total[2m]) / 1000
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A next hop of {{ $labels.instance }} does not answer ARP or neighbor discovery."
          description: "`weirctl neighbors` names it. Check that host, its VLAN and its switch."
      - alert: WeirNoRoute
        expr: >
          rate(weir_drops_total{reason="no-route"}[2m]) > 0.1 unless
          rate(weir_drops_total[2m]) < ignoring (reason) group_left rate(weir_packets_received_total[2m]) / 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops packets or replies for which it has no route."
          description: "`weirctl drops` shows one. Add a route for its destination."
      - alert: WeirLinkDown
        expr: weir_port_up == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "Port {{ $labels.port }} has no link."}
      - alert: WeirNicMissesFrames
        expr: rate(weir_port_receive_missed_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Workers do not keep up with port {{ $labels.port }}."}
      - alert: WeirNicHashesWrongly
        expr: rate(weir_port_rss_misplaced_total[10m]) / rate(weir_port_rss_checked_total[10m]) > 0.125
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Port {{ $labels.port }} gives packets to the wrong workers."}
      - alert: WeirWorkerBusy
        expr: rate(weir_worker_busy_seconds_total[5m]) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Worker {{ $labels.worker }} is hardly ever idle."}
      - alert: WeirDnsFails
        expr: weir_dns_up == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.name }} does not resolve, so {{ $labels.service }} keeps its old backends. `weirctl services` says why."}
      - alert: WeirNatLogFails
        expr: rate(weir_nat_log_errors_total[5m]) > 0 or rate(weir_nat_log_lost_total[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: "The NAT log of {{ $labels.instance }} is stuck or loses records."}
      # With several pairs in the job, give each a label and sum by that.
      - alert: WeirPairLacksOneMaster
        expr: sum by (job) (weir_vrrp_master) != 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The pair has {{ $value }} masters. Run `weirctl vrrp` on both."}
      - alert: WeirPairFlaps
        expr: increase(weir_vrrp_transitions_total[10m]) > 4
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps changing its role."}
