# shellcheck shell=sh disable=SC2154 # bench.sh sets the variables
# A million rows of CSV onto two shards, beside psql's \copy of them into one plain table.

found_cluster 1000000
sql db1 --command='COPY accounts TO STDOUT (FORMAT csv, HEADER)' >accounts.csv
shardctl add b service=db2
sql db3 --command="$accounts"

for _ in $(turns); do
    for server in db1 db2 db3; do
        sql "$server" --command="$per_shard" --command='TRUNCATE accounts' --command=CHECKPOINT
    done
    timed psql sql db3 --command='\copy accounts FROM accounts.csv (FORMAT csv, HEADER)'
    timed load shardctl load accounts accounts.csv
done
report 'load of a million rows, over \copy' s load psql 'ours / base' '<= 1.2'
