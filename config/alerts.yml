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
