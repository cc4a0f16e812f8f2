# shellcheck shell=sh disable=SC2154 # bench.sh sets the variables
# What grows with a cluster's age: ten times the virtual nodes, the maps and the past changes.

seq 1 1000 >keys

# split VNODES: the time of a split, and a writer's longest wait, which includes the new map.
split() {
    init_options="--placement hashed --vnodes $1" found_cluster 1000
    cp shardring.db router.db
    cp shardring.db.passwords router.db.passwords 2>/dev/null || true
    "$build/bench-client" routed router.db "$update" 3600 <keys >figures &
    sleep 0.5
    (timed "split.$1" shardctl add b service=db2) || { kill $! && exit 1; }
    kill $! && wait $!
    cut -d' ' -f2 figures >>"wait.$1"
}

# remember CHANGES: copies the newest entry, on both shards and in the catalog, up to that id.
remember() {
    for server in db1 db2; do
        sql $server --command="
            INSERT INTO shardring.journal (id, entry, summary)
            SELECT n, entry || jsonb_build_object('id', n), summary || jsonb_build_object('id', n)
              FROM (SELECT * FROM shardring.journal ORDER BY id DESC LIMIT 1) AS newest,
                   generate_series(id + 1, $1) AS n"
    done
    shardctl join service=db1
}

for _ in $(turns); do
    for vnodes in 6553 65535; do split $vnodes; done
done
report 'a split, 65,535 virtual nodes over 6,553' s split.65535 split.6553 'ours / base' '<= 12'
report "a writer's longest wait during it" ms wait.65535 wait.6553 'ours / base' '<= 12'

found_cluster 1000
shardctl add b service=db2
for changes in 1000 10000; do
    remember $changes
    for _ in $(turns); do
        timed status.$changes shardctl status
        timed ddl.$changes shardctl ddl "COMMENT ON TABLE accounts IS 'x'"
    done
done
report 'status, after 10,000 changes over 1,000' s status.10000 status.1000 'ours / base' '<= 12'
report 'ddl, after 10,000 changes over 1,000' s ddl.10000 ddl.1000 'ours / base' '<= 12'

for _ in $(turns); do
    for maps in 1000 10000; do "$build/bench-maps" shardring.db $maps >>maps.$maps; done
done
report "a router's memory, after 10,000 maps over 1,000" kB maps.10000 maps.1000 'ours / base' '<= 1.1'
