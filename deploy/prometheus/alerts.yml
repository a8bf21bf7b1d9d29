groups:
  - name: spacebox
    rules:
      - alert: SpaceboxRoleDown
        expr: >-
          up{job="spacebox"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The {{ $labels.role }} of {{ $labels.instance }} does not answer.
      - alert: SpaceboxStoreDown
        expr: >-
          spacebox_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Control at {{ $labels.instance }} has no database.
      - alert: SpaceboxWorkerUnreachable
        expr: >-
          max(spacebox_workers{state="unreachable"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A worker is unreachable; see `spacebox fleet ls`.
      - alert: SpaceboxRoleKeepsRestarting
        expr: >-
          changes(process_start_time_seconds{job="spacebox"}[15m]) > 3
        for: 0m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.role }} of {{ $labels.instance }} keeps restarting.
      - alert: SpaceboxOperationsFailing
        expr: >-
          sum(rate(spacebox_operations_total{outcome=~"internal|operation_failed|service_unavailable"}[10m]))
          / sum(rate(spacebox_operations_total[10m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More than 5% of operations fail by a fault of the platform's.
      - alert: SpaceboxOperationStuck
        expr: >-
          max(spacebox_oldest_open_operation_seconds) > 1800
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: An operation has been open for half an hour. It may be a queued create.
      - alert: SpaceboxNearlyFull
        expr: >-
          sum(spacebox_promised_memory_bytes) / sum(spacebox_promisable_memory_bytes) > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The workers have promised 90% of the memory that they may.
      - alert: SpaceboxShortOfRoom
        expr: >-
          spacebox_short_of_room == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The worker {{ $labels.instance }} is short of free memory or disk.
      - alert: SpaceboxPoolsMissing
        expr: >-
          sum(rate(spacebox_starts_total{action="create", path!="pool"}[30m]))
          / sum(rate(spacebox_starts_total{action="create"}[30m])) > 0.5
          and sum(increase(spacebox_starts_total{action="create"}[30m])) > 50
        for: 30m
        labels: { severity: info }
        annotations:
          summary: Most creates miss the warm pools; see `spacebox pool`.
      - alert: SpaceboxGuardrailHit
        expr: >-
          sum by (instance) (increase(spacebox_egress_decisions_total{reason="platform_guardrail"}[10m])) > 0
        for: 0m
        labels: { severity: info }
        annotations:
          summary: A sandbox on {{ $labels.instance }} has tried a host's or a metadata address.
      - alert: SpaceboxWebhooksGivenUp
        expr: >-
          sum(increase(spacebox_webhook_attempts_total{outcome="given_up"}[1h])) > 0
        for: 0m
        labels: { severity: info }
        annotations:
          summary: A webhook's messages have been given up.
