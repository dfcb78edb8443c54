# Ray, Prometheus and Grafana on one machine. Only Ray's Jobs API, behind its token, and Grafana, behind its
# password, are published, and only on loopback.
name: t2igan

services:
  ray:
    build: ..
    image: t2igan:0.2.0
    init: true
    shm_size: 4gb
    command: [ray, start, --head, --block, --dashboard-host=0.0.0.0]
    environment:
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?Set RAY_AUTH_TOKEN, for example from openssl rand -hex 32}
      T2IGAN_METRICS_HOST: ray
      T2IGAN_TARGETS: /var/lib/t2igan/targets
    ports: ["127.0.0.1:8265:8265"]
    volumes:
      - ${T2IGAN_WORK:?Set T2IGAN_WORK to a folder for data and runs that user 1000 can write}:/data
      - targets:/var/lib/t2igan/targets
      - cache:/home/t2igan/.cache
    # For GPUs, add: gpus: all

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - targets:/var/lib/t2igan/targets:ro
      - prometheus:/prometheus
    depends_on: [ray]

  grafana:
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Set GRAFANA_PASSWORD}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/t2igan.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/t2igan.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/t2igan.json:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]

volumes:
  cache:
  grafana:
  prometheus:
  targets:
