# Gives the endpoints the server's GPUs: docker compose --file compose.yaml --file gpu.yaml up --detach
services:
  endpoints:
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
