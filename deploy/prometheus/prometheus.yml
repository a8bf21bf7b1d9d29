# Scrapes every role. Put the server's SPACE_METRICS_TOKEN into the file `token` beside this one.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: spacebox
    authorization: { type: Bearer, credentials_file: token }
    # List each replica of control, and not their load balancer.
    static_configs:
      - targets: ["127.0.0.1:8080"]
        labels: { role: control }
    # The workers and their gateways.
    http_sd_configs:
      - url: http://127.0.0.1:8080/metrics/targets
        authorization: { type: Bearer, credentials_file: token }
