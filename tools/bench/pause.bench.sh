# shellcheck shell=sh disable=SC2154 # bench.sh sets the variables
# A writer's longest wait while half of a million rows move, and for as long with no move.

seq 1 1000000 | shuf -n 100000 >keys

# longest_wait FILE COMMAND...: of a writer that runs for as long as the command does.
longest_wait() {
    waits=$1
    shift
    "$build/bench-client" routed shardring.db "$update" 3600 <keys >figures &
    sleep 0.5
    "$@" || { kill $! && exit 1; }
    kill $! && wait $!
    cut -d' ' -f2 figures >>"$waits"
}

for tables in 1 130; do
    for _ in $(turns); do
        found_cluster 1000000 $tables
        longest_wait moving.$tables timed took shardctl add b service=db2
        for server in db1 db2; do sql $server --command=CHECKPOINT; done
        longest_wait still.$tables sleep "$(tail -n 1 took)"
    done
done
report "a writer's longest wait, less that with no move" ms moving.1 still.1 'ours - base' '<= 50'
report 'the same with 130 tables' ms moving.130 still.130 'ours - base' '<= 50'
