# Two replicas of models/shop.ensue on one PostgreSQL store. See docs/serving.md.
x-replica: &replica
  build: .
  command: ["serve", "shop.ensue", "--host", "0.0.0.0", "--store", "postgresql://ensue@postgres/ensue", "--log-lists"]
  environment:
    ENSUE_API_KEY: ${ENSUE_API_KEY:?Set it to the key that callers will send}
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set it to a password for the database}
  # The folder, and not the file: a mounted file would not follow a rename.
  volumes: ["./models:/models:ro"]
  depends_on:
    postgres:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 20s

services:
  first:
    <<: *replica
    ports: ["127.0.0.1:8001:8000"]

  second:
    <<: *replica
    ports: ["127.0.0.1:8002:8000"]

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: ensue
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it to a password for the database}
    volumes: ["store:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the first start answers on its socket before it is ready.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "ensue"]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  store:
