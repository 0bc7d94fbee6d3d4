# There are no default secrets: see docs/deployment.md for the .env file.
name: toolcrib

x-toolcrib: &toolcrib
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 70s
  env_file: [{path: .env, required: false}]
  environment:
    DATABASE_URL: postgres://toolcrib:${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}@postgres/toolcrib
    REDIS_URL: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD}@redis/0
    TOOLCRIB_SECRET_KEYS: ${TOOLCRIB_SECRET_KEYS:?set TOOLCRIB_SECRET_KEYS}

x-migrated: &migrated
  <<: *toolcrib
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: toolcrib
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, toolcrib]
      interval: 5s
      retries: 12

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?set REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      retries: 12

  migrate:
    <<: *toolcrib
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *migrated
    command: [web, --host, 0.0.0.0]
    ports: ["127.0.0.1:8000:8000"]
    # /readyz covers the worker and beat as well: it fails when the sealer falls behind.
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/readyz', timeout=5)"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *migrated
    command: [worker]

  beat:
    <<: *migrated
    command: [beat]

volumes:
  postgres:
