# shellcheck shell=sh disable=SC2034,SC2154 # variables are shared with bench.sh
# What the benchmarks work on: a cluster of pgbench's accounts, slow links, and PgBouncer.

accounts='CREATE TABLE accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84))'
select="SELECT abalance FROM accounts WHERE aid = \$1"
update="UPDATE accounts SET abalance = abalance + 1 WHERE aid = \$1"
per_shard='SET shardring.per_shard = on'

shardctl() {
    "$build/shardctl" "$@" </dev/null >shardctl.log 2>&1 || { cat shardctl.log >&2 && exit 1; }
}

empty_servers() {
    for server in $servers; do
        sql "$server dbname=template1" --command='DROP DATABASE postgres (FORCE)' \
            --command='CREATE DATABASE postgres'
    done
}

# found_cluster ROWS [TABLES]: empties every server, and makes db1 the one shard, a. The tables
# after the first have a thousand rows each.
found_cluster() {
    empty_servers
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
    # shellcheck disable=SC2086 # a list of words
    shardctl init ${init_options:-}
    shardctl add a service=db1
    # shellcheck disable=SC2086 # a list of words
    shardctl table add accounts $others --key aid
    for server in $servers; do sql "$server" --command=CHECKPOINT; done
}

# rate FILE WAY PLACE SQL [CLIENTS]: by default, enough clients to keep every core busy.
rate() {
    for _ in $(seq "${5:-$((2 * $(nproc)))}"); do
        "$build/bench-client" "$2" "$3" "$4" 0.7 <keys || echo failed &
    done | awk '/failed/ { exit 1 } { sum += $1 } END { print sum }' >>"$1"
}

end_with_benchmark() {
    helpers="${helpers:-} $1"
    # shellcheck disable=SC2064 # the list as it is now
    trap "kill $helpers" EXIT
}

# start_link SERVER MILLISECONDS: with that round trip, as the service "far_SERVER".
start_link() {
    rm -f link.port
    "$build/bench-link" "$(sql "$1" --command='SHOW port')" "$2" >link.port &
    end_with_benchmark $!
    until [ -s link.port ]; do kill -0 $! && sleep 0.1; done
    sed -i "/^\[far_$1\]/,+5d" "$PGSERVICEFILE"
    add_service "far_$1" "$(cat link.port)" "$(cat "$work/$1.password")"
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
    end_with_benchmark "$(cat pgbouncer.pid)"
    add_service pooler "$port" "$(cat "$work/$1.password")"
}
