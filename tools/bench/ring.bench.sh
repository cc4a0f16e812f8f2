# shellcheck shell=sh disable=SC2154 # bench.sh sets the variables
# Finding a key's shard: in a running program beside libmemcached, and from the command line.

for shards in 64 1024; do "$build/bench-catalog" $shards.db $shards; done

twenty_times() {
    for _ in $(seq 20); do "$@" >/dev/null; done
}

for _ in $(turns 3); do
    for kind in int text; do
        "$build/bench-lookup" $kind 64.db >>$kind.ours
        "$build/bench-lookup" $kind 64.db ketama >>$kind.ketama
    done
    "$build/bench-lookup" int 1024.db >>large
    timed route twenty_times "$build/shardctl" --catalog 1024.db route --type int 42
    timed shell twenty_times sqlite3 1024.db 'SELECT * FROM vnodes'
done
report 'integer key to shard, 64 shards, against ketama' ns int.ours int.ketama 'base / ours' '>= 30'
report 'text key to shard, 64 shards, against ketama' ns text.ours text.ketama 'base / ours' '>= 8'
report 'integer key to shard, 1,024 shards over 64' ns large int.ours 'ours / base' '<= 2'
report '20 runs of route, 1,024 shards, over sqlite3' s route shell 'ours / base' '<= 1.5'
