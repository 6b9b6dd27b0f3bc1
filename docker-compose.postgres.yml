# The service on 127.0.0.1:8080, with its records in the PostgreSQL database `shop` on 127.0.0.1:5432.
#
#   docker compose -f docker-compose.postgres.yml up
#
# Put your order tables in the same database, and idemtoken.complete commits with them: see docs/transactions.md.
# The password is for trying it out. Set POSTGRES_PASSWORD, in letters and digits, before the first start.
services:
  idemtoken:
    image: ${IMAGE:-idemtoken:local}
    # It is built here. Without this, Compose first asks a registry for that name.
    pull_policy: never
    build:
      context: .
      args: [BUILD_IMAGE, RUNTIME_IMAGE]
    environment:
      IDEMTOKEN__STORE__URL: postgres://shop:${POSTGRES_PASSWORD:-shop}@postgres/shop
      IDEMTOKEN__STORE__REQUIRE_DURABLE: "true"
      # Safe while the port is on loopback. To publish it further, set auth.clients in place of this.
      IDEMTOKEN__AUTH__ALLOW_ANONYMOUS: "true"
      # The console is closed unless you start with ANONYMOUS_ADMIN=true, or give an admin a key.
      IDEMTOKEN__AUTH__ANONYMOUS_ADMIN: ${ANONYMOUS_ADMIN:-false}
    ports:
      - 127.0.0.1:${HOST_PORT:-8080}:8080
    depends_on:
      postgres:
        condition: service_healthy
    stop_grace_period: 30s
    restart: unless-stopped

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17.10-bookworm}
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-shop}
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - postgres-data:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the image's first start runs a server that has only a socket.
      test: pg_isready -q -h 127.0.0.1 -U shop
      interval: 2s
      start_period: 5m
    restart: unless-stopped

volumes:
  postgres-data:
