# shellcheck shell=sh disable=SC2154 # bench.sh sets the variables
# Point reads on two shards from an event loop, and from threads. Both have the default pools.

found_cluster 200000
shardctl add b service=db2
for database in db1 db2; do
    sql "$database" --command='VACUUM ANALYZE'
done
seq 200000 | shuf >keys

for _ in $(turns 3); do
    for way in loop threads; do
        "$build/bench-flight" "$way" shardring.db "$select" 0.7 <keys >>"flight.$way"
    done
done

report '64 point reads in flight from one thread, over 64 threads' /s flight.loop flight.threads 'ours / base' '>= 1'
