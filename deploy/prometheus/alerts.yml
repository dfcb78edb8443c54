# docs/operations.md has an entry for each alert.
groups:
  - name: t2igan
    rules:
      - alert: T2iganStalled
        expr: changes(t2igan_step[15m]) == 0 and t2igan_step offset 15m and t2igan_step < t2igan_steps
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.run }} has finished no step for 15 minutes."}

      - alert: T2iganDown
        # A run names itself in its target file. A pod is a target even before its run starts.
        expr: up{job="t2igan"} == 0 and (up{run!=""} or max_over_time(up[7d]) == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ or $labels.run $labels.pod }} ended before it was done."}

      - alert: T2iganDataStarved
        expr: max without (rank) (t2igan_data_wait_seconds / (t2igan_data_wait_seconds + t2igan_compute_seconds)) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.run }} spends over a fifth of its time waiting for data."}

      - alert: T2iganStraggler
        expr: >
          avg_over_time(t2igan_forward_seconds[10m]) > ignoring (rank) group_left
          1.5 * quantile without (rank) (0.25, avg_over_time(t2igan_forward_seconds[10m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Rank {{ $labels.rank }} of {{ $labels.run }} is much slower than the others."}

      - alert: T2iganNonFinite
        # fp16 skips a few updates while it looks for its loss scale.
        expr: increase(t2igan_skipped_steps_total[10m]) > 20 or count without (term) (t2igan_loss != t2igan_loss)
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.run }} has losses or gradients that are not finite."}

      - alert: T2iganCollapse
        expr: >
          max without (extractor) (t2igan_fid / t2igan_best_fid) > 2
          or (t2igan_discriminator_output{images="real"} - ignoring (images) t2igan_discriminator_output{images="fake"}) > 0.999
        for: 30m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.run }} seems to have collapsed."}

      - alert: T2iganStaleCheckpoint
        expr: t2igan_checkpoint_age_seconds > 1800 and ignoring (phase) (t2igan_step < t2igan_steps)
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.run }} has stored no checkpoint for 30 minutes."}

      - alert: T2iganEvaluationBacklog
        expr: t2igan_evaluation_backlog > 2
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Snapshots of {{ $labels.run }} arrive faster than they are scored."}
