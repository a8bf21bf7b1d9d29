# For `promtool test rules`. Every rule fires on the first set of series, and none on the second.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="spacebox"}', values: 0x90 }
      - { series: spacebox_store_up, values: 0x90 }
      - { series: 'spacebox_workers{state="unreachable"}', values: 1x90 }
      - { series: 'process_start_time_seconds{job="spacebox"}', values: 0+60x90 }
      - { series: 'spacebox_operations_total{outcome="internal"}', values: 0+1x90 }
      - { series: spacebox_oldest_open_operation_seconds, values: 0+60x90 }
      - { series: spacebox_promised_memory_bytes, values: 95x90 }
      - { series: spacebox_promisable_memory_bytes, values: 100x90 }
      - { series: spacebox_short_of_room, values: 1x90 }
      - { series: 'spacebox_starts_total{action="create", path="cold"}', values: 0+10x90 }
      - { series: 'spacebox_egress_decisions_total{reason="platform_guardrail"}', values: 0+1x90 }
      - { series: 'spacebox_webhook_attempts_total{outcome="given_up"}', values: 0+1x90 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertstate="firing"})', eval_time: 80m, exp_samples: [{ value: 11 }] }
  - interval: 1m
    input_series:
      - { series: 'up{job="spacebox"}', values: 1x90 }
      - { series: spacebox_store_up, values: 1x90 }
      - { series: 'spacebox_workers{state="unreachable"}', values: 0x90 }
      - { series: 'process_start_time_seconds{job="spacebox"}', values: 7x90 }
      - { series: 'spacebox_operations_total{outcome="not_found"}', values: 0+1x90 }
      - { series: spacebox_oldest_open_operation_seconds, values: 1x90 }
      - { series: spacebox_promised_memory_bytes, values: 50x90 }
      - { series: spacebox_promisable_memory_bytes, values: 100x90 }
      - { series: spacebox_short_of_room, values: 0x90 }
      - { series: 'spacebox_starts_total{action="create", path="pool"}', values: 0+10x90 }
      - { series: 'spacebox_starts_total{action="create", path="cold"}', values: 0+1x90 }
      - { series: 'spacebox_egress_decisions_total{reason="default_deny"}', values: 0+1x90 }
      - { series: 'spacebox_webhook_attempts_total{outcome="given_up"}', values: 0x90 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 80m, exp_samples: [] }
