# shellcheck shell=sh disable=SC2154 # bench.sh sets the variables
# A whole split of many tables or partitions, of twenty rows each, and of a tenth as many.

# split_tables COUNT
split_tables() {
    found_cluster 20
    seq -f 'CREATE TABLE table_%g (LIKE accounts INCLUDING ALL);' "$1" | sql db1
    seq -f 'INSERT INTO table_%g TABLE accounts;' "$1" | sql db1
    # shellcheck disable=SC2046 # a list of words
    shardctl table add $(seq -f 'table_%g' "$1") --key aid
    timed "tables.$1" shardctl add b service=db2
}

# split_partitions COUNT
split_partitions() {
    found_cluster 20
    {
        echo 'CREATE TABLE parted (aid int, day int, PRIMARY KEY (aid, day)) PARTITION BY LIST (day);'
        seq "$1" | sed 's/.*/CREATE TABLE day_& PARTITION OF parted FOR VALUES IN (&);/'
        seq -f 'INSERT INTO parted SELECT aid, %g FROM accounts;' "$1"
    } | sql db1
    shardctl table add parted --key aid
    timed "partitions.$1" shardctl add b service=db2
}

for _ in $(turns); do
    for count in 100 1000; do
        split_tables $count
        split_partitions $count
    done
done
report 'a split of 1,000 tables, over one of 100' s tables.1000 tables.100 'ours / base' '<= 12'
report 'the same of partitions' s partitions.1000 partitions.100 'ours / base' '<= 12'
