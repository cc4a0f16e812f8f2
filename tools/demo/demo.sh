#!/bin/sh
# Reshards a live database on three throwaway servers, and proves that no write was lost.
# Then it asks the whole cluster a question.
#   demo.sh BUILD-DIRECTORY
set -eu

here=$(cd "$(dirname "$0")" && pwd)
build=$(cd "$1" && pwd)
customers=20000
# shellcheck source=tools/servers.sh
. "$here/../servers.sh"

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

# Prints a command as one would type it.
show() {
    printf '%s' "$cyan\$"
    for word; do
        case $word in *' '*) word="'$word'" ;; esac
        printf ' %s' "$word"
    done
    printf '%s\n' "$plain"
}

shardctl() {
    show shardctl "$@"
    "$build/shardctl" "$@" </dev/null
}

psql() {
    show psql "$@"
    "$bin/psql" --no-psqlrc --pset=footer=off "$@" | grep .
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

enter_workshop "$here/.."
printf '%s\n' "${bold}Starting three servers of $(server_version), and filling the first$plain"
for server in db1 db2 db3; do start_server $server; done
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
background=$!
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
kill "$background"
wait "$background" || { background= && cat writer.log >&2 && exit 1; }
background=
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

say "7. Make a gateway on the retired server, and ask the whole cluster for its top customers"
sql db1 --command='CREATE DATABASE gateway'
gateway='service=db1 dbname=gateway'
shardctl gateway create "$gateway"
echo
psql "$gateway" -c '
    SELECT customers.name, count(*) AS orders, sum(price) AS spent
      FROM customers JOIN orders USING (customer_id) JOIN products ON products.id = product_id
     GROUP BY customers.name ORDER BY spent DESC, customers.name LIMIT 5' >answer
cat answer

# The same from the list of orders, in cents. Product N costs N times 99.
awk -F, '{ orders[$2]++; cents[$2] += 99 * $3 }
         END { for (id in orders) printf "customer %s %d %.2f\n", id, orders[id], cents[id] / 100 }' \
    expected | sort -k4,4nr -k2,2 | sed 5q >top
awk '$1 == "customer" { print $1, $2, $4, $6 }' answer | diff top - ||
    { say "FAILED: those are not the top customers." && exit 1; }
say "That is what the orders add up to. Any PostgreSQL client can ask."
