# Prometheus alert rules. Add this file to rule_files. tests/alerts.yml tests them.
# A page means that orders are failing, or may have been doubled. All else is a ticket.
groups:
  - name: idemtoken
    rules:
      - alert: IdemtokenGone
        expr: absent(idemtoken_store_up)
        for: 1m
        labels: { severity: page }
        annotations:
          summary: No instance answers a scrape, so orders may be failing unseen.

      - alert: IdemtokenInstanceDown
        expr: up == 0 and on (job, instance) last_over_time(idemtoken_store_up[1d])
        for: 2m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} does not answer its scrape."

      - alert: IdemtokenStoreDown
        expr: idemtoken_store_shards_down > 0 or idemtoken_store_up == 0 or idemtoken_store_risk{risk="disk_full"} > 0
        for: 30s
        labels: { severity: page }
        annotations:
          summary: The store, or a shard of it, takes no writes, so orders get 503. The service's log says why.

      # The second half catches a loss that an instance counted before its first scrape, but not an old one.
      - alert: IdemtokenStoreLostRecords
        expr: |
          max by (job) (
            increase(idemtoken_store_unguarded_losses_total[15m]) > 0
              or (idemtoken_store_unguarded_losses_total > 0 and time() - idemtoken_store_remembers_since_seconds < 900)
          )
        labels: { severity: page }
        annotations:
          summary: The store has lost records that nothing protects, so orders may be doubled. Follow docs/runbook.md.

      - alert: IdemtokenStoreMayHaveForgotten
        expr: |
          max by (job) (idemtoken_store_remembers_since_seconds)
            > max by (job) (max_over_time(idemtoken_store_remembers_since_seconds[1d] offset 15m) > 0)
        labels: { severity: ticket }
        annotations:
          summary: The store has restarted, failed over or lost records, so older keys are in doubt. If nothing was lost, run `idemtoken resume --nothing-was-lost`. Follow docs/runbook.md.

      # Set the age above your slowest work. Every instance reports the same store, hence the max.
      - alert: IdemtokenGrantStuck
        expr: max by (job) (idemtoken_oldest_open_grant_age_seconds) > 900
        for: 1m
        labels: { severity: ticket }
        annotations:
          summary: A grant has been open for over 15 minutes, so its worker may have died. Follow docs/runbook.md.

      # The window is shorter than the wait, so a restart's few seconds have left it before it fires.
      - alert: IdemtokenCallsFailing
        expr: |
          sum(rate(idemtoken_calls_total{route=~"/(tokens|keys).*", outcome=~"store_unavailable|overloaded|internal"}[2m]))
            / sum(rate(idemtoken_calls_total{route=~"/(tokens|keys).*"}[2m])) > 0.01
        for: 4m
        labels: { severity: page }
        annotations:
          summary: More than 1% of calls get a 5xx.

      # A pause harms no shop that uses only tokens and keys with first_sent_at.
      - alert: IdemtokenKeysPaused
        expr: max by (job) (idemtoken_plain_keys_paused == 1 and on (job, instance) idemtoken_plain_keys_served == 1)
        labels: { severity: page }
        annotations:
          summary: New keys without first_sent_at get 503, since the store may have lost some. `idemtoken resume` ends the pause; add --nothing-was-lost after a clean switchover. Follow docs/runbook.md.

      - alert: IdemtokenKeysRefused
        expr: sum(rate(idemtoken_calls_total{outcome="first_sent_at_required"}[5m])) > 0
        labels: { severity: page }
        annotations:
          summary: Keys without first_sent_at get 400, since the store can lose writes. `idemtoken check` names the fix.

      # On a store that only loses its newest writes, a token or a key is safe or is refused. So those risks count
      # only where tokens are not bound, and a replica also where keys without first_sent_at are in use.
      - alert: IdemtokenPromiseAtRisk
        expr: |
          max by (job, risk) (
            idemtoken_store_risk{risk!~"unknown|no_persistence|lazy_fsync|io_threads|replicas_not_awaited"} > 0
              or (idemtoken_store_risk{risk!="unknown"} > 0 and on (job, instance) idemtoken_tokens_bound == 0)
              or (idemtoken_store_risk{risk="replicas_not_awaited"} > 0 and on (job, instance) idemtoken_plain_keys_served == 1)
          )
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "The store has the risk {{ $labels.risk }}. `idemtoken check` names the fix."

      - alert: IdemtokenStoreSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(idemtoken_store_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: The slowest 1% of store calls take over 250 ms.

      # Carts from before a restart are counted apart, in idemtoken_forgotten_takeovers_total.
      - alert: IdemtokenTakeovers
        expr: sum(increase(idemtoken_takeovers_total[15m])) > 0
        labels: { severity: ticket }
        annotations:
          summary: A lease lapsed and was taken over, so its work may have run twice.
