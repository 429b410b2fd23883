# One bot:    docker compose up -d
# A cluster:  docker compose up -d node     (naming the service leaves the single bot out)
# Both read .env. See docs/hosting.md.
x-bot: &bot
  build: .
  env_file: .env
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  pids_limit: 2048
  volumes:
    - data:/data
    # - ./config.yaml:/data/config.yaml:ro
  logging:
    options: {max-size: 10m, max-file: "3"}

services:
  agentbot: *bot

  node:
    <<: *bot
    profiles: [cluster]
    deploy: {replicas: 3}
    environment:
      AGENTBOT_DATABASE_URL: postgresql://agentbot:${POSTGRES_PASSWORD:-}@postgres/agentbot
    depends_on:
      postgres: {condition: service_healthy}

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
