# For `promtool test rules`. Each case has runs that must fire and runs that must not. Samples are a minute apart.
rule_files: [alerts.yml]
tests:
  - name: T2iganStalled
    interval: 1m
    input_series:
      - {series: 't2igan_step{run="bad", phase="gan"}', values: '50+0x40'}
      - {series: 't2igan_steps{run="bad", phase="gan"}', values: '900+0x40'}
      - {series: 't2igan_step{run="good", phase="gan"}', values: '0+5x40'}
      - {series: 't2igan_steps{run="good", phase="gan"}', values: '900+0x40'}
      - {series: 't2igan_step{run="scoring", phase="gan"}', values: '900+0x40'}
      - {series: 't2igan_steps{run="scoring", phase="gan"}', values: '900+0x40'}
      - {series: 't2igan_step{run="starting", phase="gan"}', values: '_x38 0 0 0'}
      - {series: 't2igan_steps{run="starting", phase="gan"}', values: '_x38 900 900 900'}
    alert_rule_test:
      - alertname: T2iganStalled
        eval_time: 40m
        exp_alerts:
          - exp_labels: {run: bad, severity: critical, phase: gan}
            exp_annotations: {summary: bad has finished no step for 15 minutes.}

  - name: T2iganDown
    interval: 1m
    input_series:
      - {series: 'up{job="t2igan", run="bad"}', values: '1+0x20 0+0x20'}
      - {series: 'up{job="t2igan", run="restarted"}', values: '1+0x37 0 0 0'}
      - {series: 'up{job="t2igan", pod="starting"}', values: '0+0x41'}
      - {series: 'up{job="t2igan", pod="head"}', values: '1+0x20 0+0x20'}
    alert_rule_test:
      - alertname: T2iganDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {run: bad, severity: critical, job: t2igan}
            exp_annotations: {summary: bad ended before it was done.}
          - exp_labels: {pod: head, severity: critical, job: t2igan}
            exp_annotations: {summary: head ended before it was done.}

  - name: T2iganDataStarved
    interval: 1m
    input_series:
      - {series: 't2igan_data_wait_seconds{run="bad", rank="0"}', values: '0.5+0x40'}
      - {series: 't2igan_compute_seconds{run="bad", rank="0"}', values: '1+0x40'}
      - {series: 't2igan_data_wait_seconds{run="good", rank="0"}', values: '0.01+0x40'}
      - {series: 't2igan_compute_seconds{run="good", rank="0"}', values: '1+0x40'}
    alert_rule_test:
      - alertname: T2iganDataStarved
        eval_time: 40m
        exp_alerts:
          - exp_labels: {run: bad, severity: warning}
            exp_annotations: {summary: bad spends over a fifth of its time waiting for data.}

  - name: T2iganStraggler
    interval: 1m
    input_series:
      - {series: 't2igan_forward_seconds{run="bad", rank="0"}', values: '1+0x40'}
      - {series: 't2igan_forward_seconds{run="bad", rank="1"}', values: '2+0x40'}
      - {series: 't2igan_forward_seconds{run="good", rank="0"}', values: '1+0x40'}
      - {series: 't2igan_forward_seconds{run="good", rank="1"}', values: '1.2+0x40'}
    alert_rule_test:
      - alertname: T2iganStraggler
        eval_time: 40m
        exp_alerts:
          - exp_labels: {run: bad, severity: warning, rank: "1"}
            exp_annotations: {summary: Rank 1 of bad is much slower than the others.}

  - name: T2iganNonFinite
    interval: 1m
    input_series:
      - {series: 't2igan_skipped_steps_total{run="bad"}', values: '0+9x40'}
      - {series: 't2igan_skipped_steps_total{run="good"}', values: '0+1x40'}
      - {series: 't2igan_loss{run="nan-loss", term="g_kl"}', values: '1 1 NaN'}
      - {series: 't2igan_loss{run="good", term="g_kl"}', values: '1+0x40'}
    alert_rule_test:
      - alertname: T2iganNonFinite
        eval_time: 5m
        exp_alerts:
          - exp_labels: {run: bad, severity: warning}
            exp_annotations: {summary: bad has losses or gradients that are not finite.}
          - exp_labels: {run: nan-loss, severity: warning}
            exp_annotations: {summary: nan-loss has losses or gradients that are not finite.}

  - name: T2iganCollapse
    interval: 1m
    input_series:
      - {series: 't2igan_fid{run="bad", extractor="standard"}', values: '90+0x40'}
      - {series: 't2igan_best_fid{run="bad", extractor="standard"}', values: '30+0x40'}
      - {series: 't2igan_fid{run="good", extractor="standard"}', values: '35+0x40'}
      - {series: 't2igan_best_fid{run="good", extractor="standard"}', values: '30+0x40'}
      - {series: 't2igan_discriminator_output{run="saturated", images="real"}', values: '1+0x40'}
      - {series: 't2igan_discriminator_output{run="saturated", images="fake"}', values: '0+0x40'}
      - {series: 't2igan_discriminator_output{run="good", images="real"}', values: '0.95+0x40'}
      - {series: 't2igan_discriminator_output{run="good", images="fake"}', values: '0.05+0x40'}
    alert_rule_test:
      - alertname: T2iganCollapse
        eval_time: 40m
        exp_alerts:
          - exp_labels: {run: bad, severity: critical}
            exp_annotations: {summary: bad seems to have collapsed.}
          - exp_labels: {run: saturated, severity: critical}
            exp_annotations: {summary: saturated seems to have collapsed.}

  - name: T2iganStaleCheckpoint
    interval: 1m
    input_series:
      - {series: 't2igan_checkpoint_age_seconds{run="bad"}', values: '0+60x40'}
      - {series: 't2igan_step{run="bad", phase="gan"}', values: '0+5x40'}
      - {series: 't2igan_steps{run="bad", phase="gan"}', values: '900+0x40'}
      - {series: 't2igan_checkpoint_age_seconds{run="good"}', values: '300+0x40'}
      - {series: 't2igan_step{run="good", phase="gan"}', values: '0+5x40'}
      - {series: 't2igan_steps{run="good", phase="gan"}', values: '900+0x40'}
    alert_rule_test:
      - alertname: T2iganStaleCheckpoint
        eval_time: 40m
        exp_alerts:
          - exp_labels: {run: bad, severity: critical}
            exp_annotations: {summary: bad has stored no checkpoint for 30 minutes.}

  - name: T2iganEvaluationBacklog
    interval: 1m
    input_series:
      - {series: 't2igan_evaluation_backlog{run="bad"}', values: '4+0x40'}
      - {series: 't2igan_evaluation_backlog{run="good"}', values: '1+0x40'}
    alert_rule_test:
      - alertname: T2iganEvaluationBacklog
        eval_time: 40m
        exp_alerts:
          - exp_labels: {run: bad, severity: warning}
            exp_annotations: {summary: Snapshots of bad arrive faster than they are scored.}
