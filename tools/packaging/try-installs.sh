#!/bin/sh
# Installs shardring from its Debian package, and from a git clone of its source archive. With each,
# away from the checkout, it follows the README on real servers. Run it as root, on a spare machine.
#   try-installs.sh PACKAGE ARCHIVE
set -eu

package=$(realpath "$1") archive=$(realpath "$2")
root=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=tools/servers.sh
. "$root/tools/servers.sh"

# A fenced block, from the line that starts this way.
block_from() {
    sed -n "/^$1/,\$p" | sed '/^```/,$d'
}

# follow_readme NAME PREFIX
follow_readme() (
    docs=$2/share/doc/shardring
    [ "$(command -v shardctl)" = "$2/bin/shardctl" ]
    mkdir "$1" && cd "$1"
    for server in $servers; do sql "$server" --command="CREATE DATABASE $1"; done
    sql "db1 dbname=$1" --file="$docs/docs/example/schema.sql" \
        --command="INSERT INTO customers SELECT i, 'c' FROM generate_series(1, 99) i" \
        --command="INSERT INTO orders SELECT customer_id, 'r', 'tea', 450 FROM customers"

    export DB1="service=db1 dbname=$1" DB2="service=db2 dbname=$1"
    block_from 'shardctl init' <"$docs/README.md" | sh -e >log 2>&1 || { cat log && exit 1; }
    block_from '#include' <"$docs/README.md" >app.c
    # shellcheck disable=SC2046 # a list of flags
    cc -o app app.c $(pkg-config --cflags --libs shardring)
    [ "$(./app)" = "1 orders" ]

    shardctl remove a </dev/null >log 2>&1 || { cat log && exit 1; }
    [ "$(./app)" = "1 orders" ]
    [ "$(sql "db2 dbname=$1" --command='SELECT count(*) FROM orders')" = 99 ]
    echo "The install from the $1 works."
)

enter_workshop "$root/tools"
for server in db1 db2; do start_server $server; done

apt-get install -qq -y --no-install-recommends -o Dpkg::Use-Pty=0 "$package" >/dev/null
PATH=/usr/bin:$PATH follow_readme package /usr
dpkg --purge shardring >/dev/null

tar --extract --file="$archive" --one-top-level=origin --strip-components=1 --no-same-owner
git -C origin init --quiet --initial-branch=main
git -C origin add .
git -C origin -c user.name=test -c user.email=test@localhost commit --quiet --message=test
git clone --quiet "file://$work/origin" source
make -C source -s -j"$(nproc)" install PREFIX="$work/prefix" >/dev/null
export PATH="$work/prefix/bin:$PATH" PKG_CONFIG_PATH="$work/prefix/lib/pkgconfig"
LD_LIBRARY_PATH=$work/prefix/lib follow_readme clone "$work/prefix"
