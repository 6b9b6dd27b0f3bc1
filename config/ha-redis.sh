#!/bin/sh
# Starts one Redis node of docker-compose.ha.yml, so that Sentinel never promotes a node that lacks records.
# FOLLOW is the address of the first primary, and is empty on that node. NODES has every node's address.
set -eu

ask() { timeout 2 redis-cli -h "$@"; }
has_records() { [ "$(ask "$1" dbsize)" -gt 0 ]; }
is_silent() { ! [ "$(ask "$1" dbsize)" -ge 0 ]; }
is_primary() { ask "$1" role | grep -qx master; }
nodes_where() {
    for node in $NODES; do
        if "$1" "$node" 2>/dev/null; then echo "$node"; fi
    done
}

# Sentinel rewrites this file on a failover, so it is made only once, in the node's volume.
if [ ! -f /data/redis.conf ]; then
    # The volume is new, or it was lost. Only the others can tell which, so the first primary waits until they answer.
    while [ -z "$FOLLOW" ] && [ "$(nodes_where is_silent | wc -l)" -gt 1 ]; do sleep 1; done

    # If it was lost, this node stays down until another one is the primary. As a primary, it would empty the others.
    # As a replica of its own replica, it would hide the failure from Sentinel until they are too stale to promote.
    if [ -n "$(nodes_where has_records)" ]; then
        echo "This node has no data. It starts once another node is the primary."
        until FOLLOW=$(nodes_where is_primary | grep -m 1 .); do sleep 1; done
    fi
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
# With priority 0, Sentinel does not promote it. docker-compose.yml explains the other two.
exec redis-server /data/redis.conf --replica-priority 0 --save "" --aof-load-corrupt-tail-max-size 5000000
