# The service on 127.0.0.1:8080, with a Redis that keeps every answer through a crash.
services:
  idemtoken:
    image: ${IMAGE:-idemtoken:local}
    # It is built here. Without this, Compose first asks a registry for that name.
    pull_policy: never
    build:
      context: .
      # Taken from the environment if they are set there. The Dockerfile has the defaults.
      args: [BUILD_IMAGE, RUNTIME_IMAGE]
    environment:
      IDEMTOKEN__STORE__URL: redis://redis:6379
      IDEMTOKEN__STORE__REQUIRE_DURABLE: "true"
      # Safe while the port is on loopback. To publish it further, set auth.clients in place of this.
      IDEMTOKEN__AUTH__ALLOW_ANONYMOUS: "true"
      # The console is closed unless you start with ANONYMOUS_ADMIN=true, or give an admin a key.
      IDEMTOKEN__AUTH__ANONYMOUS_ADMIN: ${ANONYMOUS_ADMIN:-false}
    ports:
      - 127.0.0.1:${HOST_PORT:-8080}:8080
    depends_on:
      redis:
        condition: service_healthy
    stop_grace_period: 30s
    restart: unless-stopped

  redis:
    image: ${REDIS_IMAGE:-redis:8.8.2}
    # It takes no snapshots, since one that fails stops every write. After a power cut it drops a torn end of its log,
    # of up to one batch, which it had not confirmed.
    command: >-
      redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction --protected-mode no
      --save "" --aof-load-corrupt-tail-max-size 5000000
    volumes:
      - redis-data:/data
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 2s
      start_period: 5m
    restart: unless-stopped

volumes:
  redis-data:
