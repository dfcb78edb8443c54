global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # Each running command keeps a target file in the folder that T2IGAN_TARGETS names.
  - job_name: t2igan
    honor_labels: true
    file_sd_configs:
      - files: [/var/lib/t2igan/targets/*.json]
        refresh_interval: 30s
