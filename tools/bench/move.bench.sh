# shellcheck shell=sh disable=SC2154 # bench.sh sets the variables
# Handing over half of 3 million rows, beside a psql pipe of the same rows; and of a tenth as many.

# hand_over NAME ROWS
hand_over() {
    found_cluster "$2"
    timed "$1" env time --append --output="$1.memory" --format=%M \
        "$build/shardctl" add b service=db2 --keep-source </dev/null >/dev/null 2>&1
}

pipe_rows() {
    sql db1 --command="COPY (SELECT * FROM accounts WHERE shardring.token(aid) <@ '$tokens'::int8multirange)
        TO STDOUT" | sql db3 --command='COPY accounts FROM STDIN'
}

for _ in $(turns); do
    hand_over small 300000
    hand_over move 3000000
    tokens=$(sql db2 --command='SELECT shardring.settled()')
    sql db2 --command=CHECKPOINT
    sql db3 --command="$accounts"
    timed pipe pipe_rows
    sql db3 --command=CHECKPOINT
    timed purge shardctl resume
done
paste move purge | awk '{ print $1 + $2 }' >whole
report 'handing over 1.5 million rows, over a COPY pipe' s move pipe 'ours / base' '<= 1.1'
report 'the same with the purge' s whole pipe 'ours / base' '<= 2.5'
report 'the same, over a tenth of the rows' s move small 'ours / base' '<= 12'
report "shardctl's memory, over a tenth of the rows" kB move.memory small.memory 'ours / base' '<= 1.1'
