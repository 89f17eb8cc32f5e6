# Paths are relative to this file. Prometheus notices changes under targets/ without a restart.
global:
  scrape_interval: 5s  # a job serves its final values for 10 s
  evaluation_interval: 30s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: boldcast-endpoints
    authorization: {credentials_file: token}  # holds the server's BOLDCAST_TOKEN
    file_sd_configs: [{files: [targets/endpoints.yml]}]

  - job_name: boldcast-jobs
    file_sd_configs: [{files: [targets/jobs.yml]}]
