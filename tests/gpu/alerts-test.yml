# For `promtool test rules`: the alert with the least obvious rule fires when it should, and only then.
rule_files: [../../examples/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'aliquot_queue_guarantee_gpus{queue="starved"}', values: 1x20 }
      - { series: 'aliquot_queue_allocated_gpus{queue="starved"}', values: 0.25x20 }
      - { series: 'aliquot_queue_pending_gpus{queue="starved"}', values: 0.5x20 }
      - { series: 'aliquot_queue_guarantee_gpus{queue="greedy"}', values: 1x20 }
      - { series: 'aliquot_queue_allocated_gpus{queue="greedy"}', values: 0.75x20 }
      - { series: 'aliquot_queue_pending_gpus{queue="greedy"}', values: 0.5x20 }
      - { series: 'aliquot_queue_guarantee_gpus{queue="idle"}', values: 1x20 }
      - { series: 'aliquot_queue_allocated_gpus{queue="idle"}', values: 0x20 }
      - { series: 'aliquot_queue_pending_gpus{queue="idle"}', values: 0x20 }
    alert_rule_test:
      - { eval_time: 10m, alertname: AliquotQueueBelowGuarantee, exp_alerts: [] }
      - eval_time: 16m
        alertname: AliquotQueueBelowGuarantee
        exp_alerts:
          - exp_labels: { queue: starved, severity: warning }
            exp_annotations:
              summary: "starved waits for room that it is guaranteed. See `aliquot why`."
