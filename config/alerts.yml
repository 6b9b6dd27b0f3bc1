# Prometheus alert rules. Add this file to rule_files.
groups:
  - name: idemtoken
    rules:
      - alert: IdemtokenStoreDown
        expr: idemtoken_store_up == 0
        for: 30s
        labels: { severity: page }
        annotations:
          summary: The store takes no writes, so orders get 503. The service's log says why.

      - alert: IdemtokenCallsFailing
        expr: |
          sum(rate(idemtoken_calls_total{route=~"/(tokens|keys).*", outcome=~"store_unavailable|overloaded|internal"}[5m]))
            / sum(rate(idemtoken_calls_total{route=~"/(tokens|keys).*"}[5m])) > 0.01
        for: 5m
        labels: { severity: page }
        annotations:
          summary: More than 1% of calls get a 5xx.

      - alert: IdemtokenPromiseAtRisk
        expr: idemtoken_store_risk{risk!="unknown"} > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "Redis has the risk {{ $labels.risk }}. `idemtoken check` names the fix."

      - alert: IdemtokenStoreSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(idemtoken_store_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: The slowest 1% of store calls take over 250 ms.

      - alert: IdemtokenTakeovers
        expr: sum(increase(idemtoken_takeovers_total[15m])) > 0
        labels: { severity: ticket }
        annotations:
          summary: A lease lapsed and was taken over, so its work may have run twice.
