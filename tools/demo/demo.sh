#!/bin/sh
# Reshards a live database on three throwaway servers, and proves that no write was lost.
#   demo.sh BUILD-DIRECTORY
set -eu

here=$(cd "$(dirname "$0")" && pwd)
build=$(cd "$1" && pwd)
bin=$("$here/../find-postgres.sh")
customers=20000
servers="db1 db2 db3"
writer=

if [ -t 1 ] && [ -z "${NO_COLOR:-}" ]; then
    bold=$(printf '\033[1m') cyan=$(printf '\033[36m') plain=$(printf '\033[0m')
else
    bold='' cyan='' plain=''
fi

# At a terminal, leaves a moment to read what came before.
say() {
    [ ! -t 1 ] || sleep 1.5
    printf '\n%s\n' "$bold$*$plain"
}

shardctl() {
    printf '%s\n' "$cyan\$ shardctl $*$plain"
    "$build/shardctl" "$@" </dev/null
}

sql() {
    server=$1
    shift
    "$bin/psql" --no-psqlrc --quiet --tuples-only --no-align --set=ON_ERROR_STOP=1 \
        --dbname="service=$server" "$@"
}

# PostgreSQL will not run as root.
as_server() {
    if [ "$(id -u)" = 0 ]; then
        setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@"
    else
        "$@"
    fi
}

clean_up() {
    trap '' INT TERM HUP PIPE
    [ -z "$writer" ] || kill "$writer" 2>/dev/null || true
    for server in $servers; do
        as_server "$bin/pg_ctl" stop --pgdata="$work/$server" --mode=immediate >/dev/null 2>&1 || true
    done
    wait
    cd / && rm -rf "$work"
}

# The settings are initdb's, except that the server listens only on a socket in its own directory.
start_server() {
    mkdir -m 700 "$1"
    [ "$(id -u)" != 0 ] || chown nobody "$1"
    as_server "$bin/initdb" --no-sync --auth=trust --username=demo --encoding=UTF8 --locale=C "$1" >/dev/null
    as_server "$bin/pg_ctl" start --silent --pgdata="$work/$1" --log="$work/$1/log" \
        --options="-c listen_addresses='' -k '$work/$1'"
    printf '[%s]\nhost=%s\ndbname=postgres\nuser=demo\n' "$1" "$work/$1" >>"$PGSERVICEFILE"
}

# Lets the writer place a few hundred more orders, then shows where they all are.
show_orders() {
    goal=$(($(wc -l <acknowledged) + 200))
    while [ "$(wc -l <acknowledged)" -lt "$goal" ]; do
        [ ! -s writer.log ] || { cat writer.log >&2 && exit 1; }
        sleep 0.1
    done
    echo
    for server in "$@"; do
        sql "$server" --command="SELECT format('  $server %7s orders  %s', count(*),
                                        repeat('#', (count(*) / $((customers / 4)))::int)) FROM orders"
    done
    echo "  the writer has placed $(wc -l <acknowledged) so far"
}

for variable in $(env | sed -n 's/^\(PG[A-Z_]*\|SHARDRING_[A-Z_]*\)=.*/\1/p'); do
    unset "$variable"
done
work=$(mktemp -d /tmp/shardring-demo-XXXXXX)
trap clean_up EXIT
trap 'exit 130' INT TERM HUP PIPE
chmod 711 "$work"
cd "$work"
export LC_ALL=C PG_BIN="$bin" PGSERVICEFILE="$work/services"

printf '%s\n' "${bold}Starting three servers of $("$bin/postgres" --version | cut -d' ' -f2,3 | tr -d '()'), and filling the first$plain"
for server in $servers; do start_server "$server"; done
sql db1 --set=customers=$customers --file="$here/shop.sql"
sql db1 --command='SELECT orders FROM orders' >original
echo "db1 has $customers customers and $(wc -l <original) orders; db2 and db3 are empty."

say "1. Make that database the first shard, and say how its tables divide"
shardctl init
shardctl add a service=db1
shardctl table add products --reference
shardctl table add customers orders --key customer_id

say "2. Start the application: a writer that never stops, and is never told about new shards"
cp shardring.db writer.db
: >acknowledged
"$build/demo-writer" writer.db $customers >>acknowledged 2>writer.log &
writer=$!
show_orders db1

say "3. See what a second shard would take"
shardctl add b service=db2 --dry-run

say "4. Add it, and a third"
shardctl add b service=db2
show_orders db1 db2
echo
shardctl add c service=db3
show_orders db1 db2 db3

say "5. Retire the original server"
shardctl remove a
show_orders db1 db2 db3

say "6. Stop the writer, and look for every order"
kill "$writer"
wait "$writer" || { writer= && cat writer.log >&2 && exit 1; }
writer=
cat writer.log
shardctl verify
shardctl status

sort original acknowledged >expected
for server in $servers; do sql "$server" --command='SELECT orders FROM orders'; done | sort >found
lost=$(comm -23 expected found | wc -l)
surplus=$(comm -13 expected found | wc -l)
clashes=$(cut -d, -f1 found | uniq -d | wc -l)
echo
echo "Compared row by row: $(wc -l <expected) orders expected, $(wc -l <found) found;" \
    "$lost lost, $surplus surplus, $clashes ids used twice."
[ $((lost + surplus + clashes)) = 0 ] || { say "FAILED: the shards do not hold what was written." && exit 1; }
say "No write was lost."
