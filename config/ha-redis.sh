#!/bin/sh
# Starts one Redis node of docker-compose.ha.yml, so that Sentinel never promotes a node that lacks records.
# FOLLOW is the address of the first primary, and is empty on that node. NODES has every node's address.
set -eu

has_records() { [ "$(timeout 2 redis-cli -h "$1" dbsize)" -gt 0 ]; } 2>/dev/null

# Sentinel rewrites this file on a failover, so it is made only once, in the node's volume.
if [ ! -f /data/redis.conf ]; then
    # A first primary that has lost its volume must not start as a primary: the others would copy its empty data.
    for node in $NODES; do
        if [ -z "$FOLLOW" ] && has_records "$node"; then FOLLOW=$node; fi
    done
    cat >/data/redis.conf <<END
dir /data
protected-mode no
appendonly yes
appendfsync always
maxmemory-policy noeviction
${FOLLOW:+replicaof $FOLLOW 6379}
END
fi

# A node has every record once it has synced. It has them on its disk once the rewrite of its log has ended.
has_synced() {
    wanted='master_link_status:up|aof_rewrite_in_progress:0|aof_rewrite_scheduled:0'
    [ "$(redis-cli info replication persistence | grep -cE "^($wanted)")" = 3 ]
} 2>/dev/null

(
    until has_synced; do sleep 1; done
    redis-cli config set replica-priority 100
) &
# With priority 0, Sentinel does not promote it.
exec redis-server /data/redis.conf --replica-priority 0
