# One bot:    docker compose up -d
# A cluster:  the same, with COMPOSE_PROFILES=cluster and a POSTGRES_PASSWORD in .env
# See docs/hosting.md.
x-bot: &bot
  build: .
  env_file: .env
  environment:
    AGENTBOT_DATABASE_URL: ${AGENTBOT_DATABASE_URL:-${POSTGRES_PASSWORD:+postgresql://agentbot:${POSTGRES_PASSWORD}@postgres/agentbot}}
    AGENTBOT_HTTP_HOST: 0.0.0.0 # inside the container; `ports` says who can reach it
    AGENTBOT_DASHBOARD_URL: ${AGENTBOT_DASHBOARD_URL:-http://127.0.0.1:${AGENTBOT_PORT:-8765}}
  depends_on:
    postgres: {condition: service_healthy, required: false}
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  pids_limit: 8192 # threads count, and a command must meet its own limit first
  volumes:
    - data:/data
    # - ./config.yaml:/data/config.yaml:ro
  logging:
    options: {max-size: 10m, max-file: "3"}

services:
  agentbot:
    <<: *bot
    ports: ["127.0.0.1:${AGENTBOT_PORT:-8765}:8765"] # the page, for this machine alone

  node:
    <<: *bot
    profiles: [cluster]
    deploy: {replicas: 2} # beside the first

  postgres:
    image: postgres:17
    profiles: [cluster]
    restart: unless-stopped
    environment:
      POSTGRES_USER: agentbot
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-} # it refuses to start with none
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=agentbot]
      interval: 5s

volumes:
  data:
  postgres:
