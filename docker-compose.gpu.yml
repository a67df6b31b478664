# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build
x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: 1, capabilities: [gpu]}

services:
  provision:
    build:
      args: {TORCH_INDEX: ""}
  site-a: *gpu
  site-b: *gpu
  site-c: *gpu
