# Servers for sam local. Its containers join them with --docker-network stint.
name: stint

services:
  redis:
    image: redis:7-alpine
    command: [redis-server, --maxmemory-policy, noeviction, --appendonly, "yes"]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 1s
      retries: 30

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_PASSWORD: local
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
      interval: 1s
      retries: 30

  mailpit:
    image: axllent/mailpit
    ports: ["127.0.0.1:8025:8025"]

networks:
  default:
    name: stint
