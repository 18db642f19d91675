# Prometheus alerts for `aliquot serve --metrics`. List this file under `rule_files`.
# The first rule expects the scrape job to be named "aliquot".
groups:
  - name: aliquot
    rules:
      - alert: AliquotDown
        expr: up{job="aliquot"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The daemon on {{ $labels.instance }} does not answer. No job can start."

      - alert: AliquotArbiterUnreachable
        expr: aliquot_arbiter_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The board is unreachable. Running jobs go on, and no new one starts."

      - alert: AliquotFallback
        expr: aliquot_arbiter_fallback == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The built-in arbiter stands in for the board, whose sensors are not read."

      - alert: AliquotBraking
        expr: aliquot_arbiter_braking == 1
        labels: { severity: critical }
        annotations:
          summary: "The brake is on. `aliquot status` has the reading."

      - alert: AliquotDeviceOut
        expr: aliquot_device_state{state=~"lost|paused"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.device }} is {{ $labels.state }}, and gets no new work."

      - alert: AliquotSensorSilent
        expr: aliquot_sensor_state{state="silent"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.sensor }} gives no reading."

      - alert: AliquotQueueBelowGuarantee
        expr: >-
          aliquot_queue_pending_gpus{queue!="root"} > 0 and
          aliquot_queue_allocated_gpus + aliquot_queue_pending_gpus <= aliquot_queue_guarantee_gpus
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} waits for room that it is guaranteed. See `aliquot why`."

      - alert: AliquotOveruse
        expr: increase(aliquot_queue_overuses_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A job in {{ $labels.queue }} went over its GPU memory. See `aliquot events`."

      - alert: AliquotForeignMemory
        expr: aliquot_device_foreign_memory_bytes > 0
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "Memory on {{ $labels.device }} is held outside any lease."

      - alert: AliquotNoisyLink
        expr: increase(aliquot_link_bad_frames_total[15m]) > 20
        labels: { severity: warning }
        annotations:
          summary: "Frames from the board arrive damaged. Try another cable."

      - alert: AliquotFlashWorn
        expr: aliquot_flash_worst_sector_erases > 80000
        labels: { severity: warning }
        annotations:
          summary: "The board's flash is near its rated 100,000 erases."
