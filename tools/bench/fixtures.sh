# shellcheck shell=sh disable=SC2034,SC2154 # variables are shared with bench.sh
# What the benchmarks work on: a cluster of pgbench's accounts, and PgBouncer.

accounts='CREATE TABLE accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84))'
select="SELECT abalance FROM accounts WHERE aid = \$1"
update="UPDATE accounts SET abalance = abalance + 1 WHERE aid = \$1"

shardctl() {
    "$build/shardctl" "$@" </dev/null >shardctl.log 2>&1 || { cat shardctl.log >&2 && exit 1; }
}

# found_cluster ROWS [TABLES]: empties every server, and makes db1 the one shard, a. The tables
# after the first have a thousand rows each.
found_cluster() {
    for server in $servers; do
        sql "$server dbname=template1" --command='DROP DATABASE postgres (FORCE)' \
            --command='CREATE DATABASE postgres'
    done
    others=$(seq -f 'table_%g' 2 "${2:-1}")
    {
        echo "$accounts; INSERT INTO accounts"
        echo "SELECT aid, aid / 100000 + 1, 0, '' FROM generate_series(1, $1) aid;"
        for table in $others; do
            echo "CREATE TABLE $table (LIKE accounts INCLUDING ALL);"
            echo "INSERT INTO $table SELECT * FROM accounts WHERE aid <= 1000;"
        done
        echo 'VACUUM ANALYZE'
    } | sql db1
    rm -f shardring.db*
    shardctl init
    shardctl add a service=db1
    # shellcheck disable=SC2086 # a list of words
    shardctl table add accounts $others --key aid
    for server in $servers; do sql "$server" --command=CHECKPOINT; done
}

# start_pooler SERVER: as the service "pooler", in transaction mode.
start_pooler() {
    port=$(random_port)
    echo "\"owner\" \"$(cat "$work/$1.password")\"" | install -m 600 /dev/stdin users
    [ "$(id -u)" != 0 ] || chown nobody users
    cat >pgbouncer.ini <<EOF
[databases]
* = host=127.0.0.1 port=$(sql "$1" --command='SHOW port')
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
pool_mode = transaction
auth_type = scram-sha-256
auth_file = users
EOF
    as_server env PATH="$PATH:/usr/sbin" sh -c 'echo $$ && exec pgbouncer pgbouncer.ini' \
        >pgbouncer.pid 2>pgbouncer.log &
    until grep -qs 'process up' pgbouncer.log; do kill -0 $! && sleep 0.1; done
    trap 'kill "$(cat pgbouncer.pid)"' EXIT
    add_service pooler "$port" "$(cat "$work/$1.password")"
}
