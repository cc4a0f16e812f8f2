# shellcheck shell=sh disable=SC2154 # bench.sh sets the variables
# Handing over half of 3 million rows through a link of 30 ms, beside a psql pipe through the same.

# Passes on shardctl's lines, and adds the time from its step "copy" to the next to the file "copy".
time_the_copy() {
    while IFS= read -r line; do
        echo "$line"
        case $line in
        *'copying rows') copy_began=$(date +%s.%N) ;;
        *'copying changed rows')
            echo "$copy_began $(date +%s.%N)" | awk '{ print $2 - $1 }' >>copy
            ;;
        esac
    done
}

hand_over() {
    "$build/shardctl" add b "service=$target" --keep-source </dev/null 2>&1 |
        time_the_copy >move.log
    tokens=$(sql db2 --command='SELECT shardring.settled()')
    [ "$tokens" != '{}' ] || { cat move.log >&2 && exit 1; }
}

pipe_rows() {
    sql "$source" --command="COPY (SELECT * FROM accounts
        WHERE shardring.token(aid) <@ '$tokens'::int8multirange) TO STDOUT" |
        sql "$target" --command='COPY piped FROM STDIN'
}

# measure END SOURCE TARGET
measure() {
    source=$2 target=$3
    rm -f copy move pipe
    for _ in $(turns); do
        found_cluster "${ROWS:-3000000}"
        shardctl shard set a --dsn "service=$source"
        timed move hand_over
        sql db2 --command='CREATE TABLE piped (LIKE accounts INCLUDING INDEXES)' \
            --command=CHECKPOINT
        timed pipe pipe_rows
    done
    report "the copy, with the $1 30 ms away, over a pipe" s copy pipe 'ours / base' '<= 3'
    report 'the same, with the whole handover' s move pipe 'ours / base'
}

start_link db1 30
start_link db2 30
measure target db1 far_db2
measure source far_db1 db2
