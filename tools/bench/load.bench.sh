# shellcheck shell=sh
# A million rows of CSV onto two shards, beside psql's \copy of them into one plain table.

table='CREATE TABLE accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84))'

for server in db1 db3; do sql $server --command="$table"; done
shardctl init
shardctl add a service=db1
shardctl table add accounts --key aid
shardctl add b service=db2
sql db3 >accounts.csv --command="COPY (SELECT aid, aid / 100000 + 1 AS bid, 0 AS abalance,
    ''::char(84) AS filler FROM generate_series(1, 1000000) aid) TO STDOUT (FORMAT csv, HEADER)"

for _ in $(turns); do
    for server in db1 db2 db3; do sql $server --command='TRUNCATE accounts' --command=CHECKPOINT; done
    timed psql sql db3 --command='\copy accounts FROM accounts.csv (FORMAT csv, HEADER)'
    timed load shardctl load accounts accounts.csv
done
report 'load of a million rows, over \\copy' s load psql 'ours / base' '<= 1.2'
