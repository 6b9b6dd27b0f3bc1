# Two instances on 127.0.0.1:8080 and :8081, a primary, two replicas and three Sentinels.
#
#   docker compose -f docker-compose.ha.yml up
#
# By default both replicas confirm each record, so any failover is safe, and calls get 503 while a
# Redis node is away. MIN_REPLICAS=1 serves on through the loss of one node, and then a key
# needs first_sent_at. See docs/redis.md.

x-idemtoken: &idemtoken
  image: ${IMAGE:-idemtoken:local}
  # It is built here. Without this, Compose first asks a registry for that name.
  pull_policy: never
  environment:
    IDEMTOKEN__STORE__URL: redis+sentinel://sentinel-1,sentinel-2,sentinel-3/idemtoken
    IDEMTOKEN__STORE__MIN_REPLICAS: ${MIN_REPLICAS:-2}
    IDEMTOKEN__STORE__REQUIRE_DURABLE: "true"
    # Safe while the ports are on loopback. To publish them further, set auth.clients in place of this.
    IDEMTOKEN__AUTH__ALLOW_ANONYMOUS: "true"
    # The console is closed unless you start with ANONYMOUS_ADMIN=true, or give an admin a key.
    IDEMTOKEN__AUTH__ANONYMOUS_ADMIN: ${ANONYMOUS_ADMIN:-false}
  stop_grace_period: 30s
  restart: unless-stopped

# The nodes have fixed addresses because a stopped container's name does not resolve.
x-redis: &redis
  image: ${REDIS_IMAGE:-redis:8.8.2}
  user: redis
  command: [sh, /ha-redis.sh]
  environment: &redis-environment
    FOLLOW: ${SUBNET:-172.29.86}.101
    NODES: ${SUBNET:-172.29.86}.101 ${SUBNET:-172.29.86}.102 ${SUBNET:-172.29.86}.103
  restart: unless-stopped

# Sentinel rewrites its file, so the file is made only once, in the volume.
x-sentinel: &sentinel
  <<: *redis
  command:
    - sh
    - -c
    - |
      [ -f /data/sentinel.conf ] || cat >/data/sentinel.conf <<END
      protected-mode no
      sentinel monitor idemtoken ${SUBNET:-172.29.86}.101 6379 2
      sentinel down-after-milliseconds idemtoken 3000
      sentinel failover-timeout idemtoken 10000
      END
      exec redis-server /data/sentinel.conf --sentinel

services:
  idemtoken-1:
    <<: *idemtoken
    build: &build
      context: .
      args: [BUILD_IMAGE, RUNTIME_IMAGE]
    ports: ["127.0.0.1:${HOST_PORT:-8080}:8080"]
  idemtoken-2:
    <<: *idemtoken
    # A name of its own, since two builds of one name clash.
    image: ${IMAGE:-idemtoken:local-2}
    build: *build
    ports: ["127.0.0.1:${SECOND_HOST_PORT:-8081}:8080"]

  redis-1:
    <<: *redis
    environment: { <<: *redis-environment, FOLLOW: "" }
    volumes: ["redis-1:/data", "./config/ha-redis.sh:/ha-redis.sh:ro,z"]
    networks: { default: { ipv4_address: "${SUBNET:-172.29.86}.101" } }
  redis-2:
    <<: *redis
    volumes: ["redis-2:/data", "./config/ha-redis.sh:/ha-redis.sh:ro,z"]
    networks: { default: { ipv4_address: "${SUBNET:-172.29.86}.102" } }
  redis-3:
    <<: *redis
    volumes: ["redis-3:/data", "./config/ha-redis.sh:/ha-redis.sh:ro,z"]
    networks: { default: { ipv4_address: "${SUBNET:-172.29.86}.103" } }

  sentinel-1:
    <<: *sentinel
    volumes: ["sentinel-1:/data"]
  sentinel-2:
    <<: *sentinel
    volumes: ["sentinel-2:/data"]
  sentinel-3:
    <<: *sentinel
    volumes: ["sentinel-3:/data"]

networks:
  default:
    ipam:
      config:
        - subnet: ${SUBNET:-172.29.86}.0/24

volumes:
  redis-1:
  redis-2:
  redis-3:
  sentinel-1:
  sentinel-2:
  sentinel-3:
