# shellcheck shell=sh disable=SC2154 # bench.sh sets the variables
# Queries of a whole cluster, through the gateway and through a merge. The shards are db1 to db3.
# A fourth server has the gateway, and the baseline: one database with the same rows.

gateway='db4 dbname=gateway'
one_key='SELECT * FROM orders WHERE customer_id = 42'
top_ten='SELECT * FROM orders ORDER BY cents DESC LIMIT 10'
total='SELECT sum(cents) AS cents FROM orders'

# queries COMMAND: runs COMMAND NAME WORK TARGET BASELINE-SQL [SQL] for each. SQL is the same by
# default. Two queries with a semicolon between them are a merge.
queries() {
    $1 key "a key's rows" '' "$one_key"
    $1 groups 'GROUP BY the key' '<= 1' \
        'SELECT customer_id, sum(cents) FROM orders GROUP BY customer_id'
    $1 join 'join and GROUP BY the key' '' \
        'SELECT name, sum(cents) FROM customers JOIN orders USING (customer_id)
          GROUP BY customer_id, name'
    $1 merged_total 'a merged total' '<= 1' "$total" "$total; SELECT sum(cents) FROM shards"
    $1 merged_top 'a merged top ten' '' "$top_ten" \
        "$top_ten; SELECT * FROM shards ORDER BY cents DESC LIMIT 10"
    $1 by_shard 'a total through by_shard' '' "$total" \
        'SELECT sum(cents) FROM (SELECT sum(cents) AS cents FROM by_shard.orders GROUP BY _shard) s'
    $1 count 'a plain count(*)' '' 'SELECT count(*) FROM orders'
    $1 top 'a plain top ten' '' "$top_ten"
}

# ask FILE WAY PLACE SQL: adds the milliseconds of one query to FILE, and keeps its rows.
ask() {
    "$build/bench-client" "$2" "$3" "$4" 0.2 </dev/null >printed
    awk '{ print 1000 / $1; exit }' printed >>"$1"
    sed 1d printed | sort >"$1.rows"
}

measure() {
    case ${5:-} in
    *\;*) ask "$1.$mode" merge shardring.db "$5" ;;
    *) ask "$1.$mode" query "service=$gateway" "${5:-$4}" ;;
    esac
    ask "$1.$mode.base" query service=db4 "$4"
    [ -s "$1.$mode.rows" ] && cmp -s "$1.$mode.rows" "$1.$mode.base.rows" && return
    echo "bench.sh: the cluster's answer differs from one database's, for $2" >&2
    exit 1
}

# shipped SQL: prints a line for each shard that is asked, with the rows that are read from it.
shipped() {
    case $1 in
    *\;*) for server in db1 db2 db3; do sql $server --command="${1%;*}" | wc -l; done ;;
    *) sql "$gateway" --command="EXPLAIN (ANALYZE, TIMING OFF) $1" |
        sed -n 's/.*Foreign Scan.*actual rows=\([0-9]*\).*/\1/p' ;;
    esac
}

report_default() {
    rows=$(shipped "${5:-$4}" | awk '{ sum += $1 } END { print sum }')
    report "$2 ($rows rows shipped)" ms "$1.default" "$1.default.base" 'ours / base' "$3"
}

report_serial() {
    report "no parallel workers: $2" ms "$1.serial" "$1.serial.base" 'ours / base'
}

# reload_with SQL: for ALTER SYSTEM.
reload_with() {
    for server in $servers; do
        sql "$server" --command="ALTER SYSTEM $1" --command='SELECT pg_reload_conf()' >/dev/null
    done
}

empty_servers
for server in db1 db4; do sql $server --file="$here/orders.sql"; done
shardctl init
shardctl add a service=db1
shardctl table add customers orders --key customer_id
shardctl add b service=db2
shardctl add c service=db3

# The rows that have moved leave gaps, which the baseline's tables do not have.
for server in $servers; do
    sql "$server" --command='VACUUM FULL customers, orders' --command='VACUUM ANALYZE' \
        --command=CHECKPOINT
done
sql db4 --command='CREATE DATABASE gateway'
shardctl gateway create "service=$gateway"

for _ in $(turns); do
    mode=default
    queries measure
    mode=serial
    reload_with 'SET max_parallel_workers_per_gather = 0'
    queries measure
    reload_with 'RESET max_parallel_workers_per_gather'
done

shipped "$one_key" | wc -l >asked
shipped "$total" | wc -l >shards
report "shards asked for a key's rows, beside all shards" '' asked shards ours '== 1'
queries report_default
queries report_serial
sql db4 --command='DROP DATABASE gateway (FORCE)'
