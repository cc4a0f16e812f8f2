# shellcheck shell=sh disable=SC2154 # bench.sh sets the variables
# A split of 130 tables under 200 writes a second, to a shard that is 20 ms away and to a near one.

seq 1 1000 | shuf >keys
start_link db2 20

# split_under_writes NAME SERVICE: four writers, each of which stops at its first error.
split_under_writes() {
    found_cluster 1000 130
    sql db1 <<'SQL'
CREATE FUNCTION write_any_table(key int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('UPDATE table_%s SET abalance = abalance + 1 WHERE aid = $1',
                   2 + floor(random() * 129)) USING key;
END $$
SQL
    writers=
    for writer in 1 2 3 4; do
        "$build/bench-client" routed shardring.db "SELECT write_any_table(\$1)" 3600 50 \
            <keys >"writer.$writer" &
        writers="$writers $!"
    done
    sleep 1
    (timed "$1" shardctl add b "service=$2") && moved=true || moved=false
    errors=0
    for writer in $writers; do
        { kill "$writer" && wait "$writer"; } || errors=$((errors + 1))
    done
    $moved || exit 1
    echo $errors >>"$1.errors"
    cut -d' ' -f2 writer.* | sort -g | tail -n 1 >>"$1.wait"
}

for _ in $(turns); do
    split_under_writes far far_db2
    split_under_writes near db2
done
report 'a split of 130 tables 20 ms away, over a near one' s far near 'ours / base'
report "a writer's longest wait in it" ms far.wait near.wait ours '<= 300'
report 'writers that got an error' '' far.errors near.errors ours '== 0'
