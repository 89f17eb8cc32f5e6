# A lab's server: the registry, the endpoints and their monitoring. In this folder:
#
#   ./make-secrets.sh && docker compose up --detach --build
#
# Ports open on loopback only, unless .env sets LISTEN_ADDRESS and SERVER_NAME.
x-service: &service
  restart: unless-stopped
  init: true
  logging: {driver: local}  # it rotates

x-boldcast: &boldcast
  <<: *service
  build: {context: ../.., dockerfile: deploy/Dockerfile}

services:
  postgres:
    <<: *service
    image: postgres:15
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./make-secrets.sh}
    volumes: [postgres:/var/lib/postgresql/data]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      retries: 24

  mlflow:
    <<: *boldcast
    command: [mlflow, server, --app-name=basic-auth]
    environment:
      MLFLOW_HOST: 0.0.0.0
      MLFLOW_PORT: "5000"
      MLFLOW_WORKERS: "2"
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2:///mlflow
      MLFLOW_ARTIFACTS_DESTINATION: /data/artifacts
      MLFLOW_AUTH_CONFIG_PATH: /etc/mlflow-auth.ini
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:?run ./make-secrets.sh}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?run ./make-secrets.sh}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:*,127.0.0.1:*,${SERVER_NAME:-localhost},${SERVER_NAME:-localhost}:*
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS: http://${SERVER_NAME:-localhost}:5000,https://${SERVER_NAME:-localhost}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      # The database's driver reads these, which keeps the password out of addresses and logs.
      PGHOST: postgres
      PGUSER: mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?run ./make-secrets.sh}
    volumes: [artifacts:/data, ./mlflow-auth.ini:/etc/mlflow-auth.ini:ro]
    networks: [default, database]
    ports: ["${LISTEN_ADDRESS:-127.0.0.1}:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:5000/health"]
      interval: 10s
      start_period: 2m

  endpoints:
    <<: *boldcast
    command: [boldcast, serve, --host=0.0.0.0, --port=8000]
    environment:
      BOLDCAST_TOKEN: ${BOLDCAST_TOKEN:?run ./make-secrets.sh}
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:?run ./make-secrets.sh}
    shm_size: 10gb  # a ceiling for Ray's object store; only what is used takes memory
    stop_grace_period: 1m
    volumes: [caches:/data]
    ports: ["${LISTEN_ADDRESS:-127.0.0.1}:8000:8000"]
    depends_on:
      mlflow: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:8000/health"]
      interval: 10s
      start_period: 2m

  # It has no login, so it gets no port: Grafana shows its data and alerts.
  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    entrypoint:
      - sh
      - -c
      - >-
        printenv BOLDCAST_TOKEN > /etc/prometheus/token &&
        exec prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
    environment:
      BOLDCAST_TOKEN: ${BOLDCAST_TOKEN:?run ./make-secrets.sh}
    volumes:
      - prometheus:/prometheus
      - ../prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - ../prometheus/targets:/etc/prometheus/targets:ro

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?run ./make-secrets.sh}
      GF_SECURITY_SECRET_KEY: ${GRAFANA_SECRET_KEY:?run ./make-secrets.sh}
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - grafana:/var/lib/grafana
      - ../grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ../grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../../dashboards:/etc/grafana/boldcast:ro
    ports: ["${LISTEN_ADDRESS:-127.0.0.1}:3000:3000"]

networks:
  database: {internal: true}

volumes:
  postgres:
  artifacts:
  caches:
  prometheus:
  grafana:
