# `promtool test rules tests/alerts.yml`, which scripts/lint runs.
rule_files: [../config/alerts.yml]

tests:
  - name: bound tokens on an ordinary managed Redis raise no alert
    interval: 1m
    input_series:
      - { series: 'idemtoken_store_up{instance="a"}', values: 1x60 }
      - { series: 'idemtoken_tokens_bound{instance="a"}', values: 1x60 }
      - { series: 'idemtoken_store_unguarded_losses_total{instance="a"}', values: 0x60 }
      - { series: 'idemtoken_store_risk{instance="a",risk="no_persistence"}', values: 1x60 }
      - { series: 'idemtoken_store_risk{instance="a",risk="replicas_not_awaited"}', values: 1x60 }
      - { series: 'idemtoken_store_risk{instance="a",risk="unknown"}', values: 1x60 }
      - { series: 'idemtoken_calls_total{instance="a",route="/tokens",outcome="issued"}', values: 0+100x60 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 50m, exp_samples: [] }

  - name: a new, empty store raises no alert
    interval: 1m
    input_series:
      - { series: 'idemtoken_store_up{instance="a"}', values: 1x60 }
      - { series: 'idemtoken_store_unguarded_losses_total{instance="a"}', values: 0x60 }
      - { series: 'idemtoken_store_remembers_since_seconds{instance="a"}', values: 0 60x59 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 2m, exp_samples: [] }
      - { expr: ALERTS, eval_time: 16m, exp_samples: [] }

  - name: refused keys or unbound tokens on that Redis do, and eviction always does
    interval: 1m
    input_series:
      - { series: 'idemtoken_store_up{instance="keys"}', values: 1x60 }
      - { series: 'idemtoken_tokens_bound{instance="keys"}', values: 1x60 }
      - { series: 'idemtoken_store_risk{instance="keys",risk="no_persistence"}', values: 1x60 }
      - { series: 'idemtoken_calls_total{instance="keys",route="/keys/claim",outcome="first_sent_at_required"}', values: 0+100x60 }
      - { series: 'idemtoken_tokens_bound{instance="unbound"}', values: 0x60 }
      - { series: 'idemtoken_store_risk{instance="unbound",risk="no_persistence"}', values: 1x60 }
      - { series: 'idemtoken_tokens_bound{instance="evicts"}', values: 1x60 }
      - { series: 'idemtoken_store_risk{instance="evicts",risk="eviction"}', values: 1x60 }
    promql_expr_test:
      - expr: count(ALERTS{alertname=~"IdemtokenPromiseAtRisk|IdemtokenKeysRefused", alertstate="firing"})
        eval_time: 50m
        exp_samples: [{ labels: "{}", value: 3 }]

  - name: a loss pages for a while, and a service that is gone pages
    interval: 1m
    input_series:
      - { series: 'idemtoken_store_up{instance="a"}', values: 1x59 stale }
      - { series: 'idemtoken_store_unguarded_losses_total{instance="a"}', values: 0x19 1x39 stale }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 21m
        exp_samples: [{ labels: '{alertname="IdemtokenStoreLostRecords"}', value: 1 }]
      - { expr: ALERTS, eval_time: 50m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 63m
        exp_samples: [{ labels: '{alertname="IdemtokenGone"}', value: 1 }]

  - name: a grant that stays open raises one alert, which ends when it is settled
    interval: 1m
    input_series:
      - { series: 'idemtoken_store_up{instance="a"}', values: 1x60 }
      - { series: 'idemtoken_oldest_open_grant_age_seconds{instance="a"}', values: 0+60x30 0x29 }
      - { series: 'idemtoken_oldest_open_grant_age_seconds{instance="b"}', values: 0+60x30 0x29 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="IdemtokenGrantStuck"}', value: 1 }]
      - { expr: ALERTS, eval_time: 35m, exp_samples: [] }

  - name: a moment that moves alerts for a while, and an old loss does not page after a gap in the scrapes
    interval: 1m
    input_series:
      - { series: 'up{instance="a"}', values: 1x49 0x19 1x30 }
      - { series: 'idemtoken_store_up{instance="a"}', values: 1x49 stale _x19 1x30 }
      - { series: 'idemtoken_store_unguarded_losses_total{instance="a"}', values: 0x19 1x29 stale _x19 1x30 }
      - { series: 'idemtoken_store_remembers_since_seconds{instance="a"}', values: 1x19 1200x29 stale _x19 1200x30 }
      - { series: 'idemtoken_store_up{instance="b"}', values: 1x100 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 19m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 21m
        exp_samples:
          - { labels: '{alertname="IdemtokenStoreLostRecords"}', value: 1 }
          - { labels: '{alertname="IdemtokenStoreMayHaveForgotten"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples: [{ labels: '{alertname="IdemtokenInstanceDown"}', value: 1 }]
      - { expr: ALERTS, eval_time: 72m, exp_samples: [] }

  - name: a clean restart of a durable store makes one ticket
    interval: 15s
    input_series:
      - { series: 'idemtoken_store_up{instance="a"}', values: 1x79 0 1x160 }
      - { series: 'idemtoken_store_up{instance="b"}', values: 1x79 0 1x160 }
      - { series: 'idemtoken_store_losses_total{instance="a"}', values: 0x80 1x160 }
      - { series: 'idemtoken_store_unguarded_losses_total{instance="a"}', values: 0x240 }
      - { series: 'idemtoken_store_remembers_since_seconds{instance="a"}', values: 1x80 1210x160 }
      - { series: 'idemtoken_store_remembers_since_seconds{instance="b"}', values: 1x80 1210x160 }
      - { series: 'idemtoken_takeovers_total{instance="a"}', values: 0x240 }
      - { series: 'idemtoken_forgotten_takeovers_total{instance="a"}', values: 0x80 1+1x160 }
      - { series: 'idemtoken_calls_total{instance="a",route="/keys/claim",outcome="granted"}', values: 0+100x240 }
      - { series: 'idemtoken_calls_total{instance="a",route="/keys/claim",outcome="store_unavailable"}', values: 0x79 90x160 }
    promql_expr_test:
      - expr: count by (alertname, severity) (last_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 55m
        exp_samples: [{ labels: '{alertname="IdemtokenStoreMayHaveForgotten", severity="ticket"}', value: 1 }]

  - name: a new replica beside keys without a time makes one ticket
    interval: 1m
    input_series:
      - { series: 'idemtoken_store_up{instance="a"}', values: 1x60 }
      - { series: 'idemtoken_plain_keys_served{instance="a"}', values: 1x60 }
      - { series: 'idemtoken_plain_keys_served{instance="b"}', values: 1x60 }
      - { series: 'idemtoken_store_risk{instance="a",risk="replicas_not_awaited"}', values: 1x60 }
      - { series: 'idemtoken_store_risk{instance="b",risk="replicas_not_awaited"}', values: 1x60 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples: [{ labels: '{alertname="IdemtokenPromiseAtRisk"}', value: 1 }]

  - name: a pause pages until it is ended, and only where keys without a time are in use
    interval: 1m
    input_series:
      - { series: 'idemtoken_store_up{job="keys",instance="a"}', values: 1x60 }
      - { series: 'idemtoken_plain_keys_served{job="keys",instance="a"}', values: 1x60 }
      - { series: 'idemtoken_plain_keys_paused{job="keys",instance="a"}', values: 0x9 1x9 0x40 }
      - { series: 'idemtoken_plain_keys_served{job="tokens",instance="b"}', values: 0x60 }
      - { series: 'idemtoken_plain_keys_paused{job="tokens",instance="b"}', values: 1x60 }
    promql_expr_test:
      - expr: count by (alertname, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples: [{ labels: '{alertname="IdemtokenKeysPaused", job="keys", severity="page"}', value: 1 }]
      - { expr: ALERTS, eval_time: 21m, exp_samples: [] }
