#!/bin/sh
# Prints the directory of PostgreSQL's server programs, version 15 or later: $PG_BIN if that is
# set, else the one in PATH, else the newest in the usual places.
set -eu

usable() {
    [ -x "$1/initdb" ] && [ -x "$1/pg_dump" ] && [ -x "$1/psql" ] && [ -x "$1/postgres" ] &&
        [ "$("$1/postgres" --version | sed 's/[^0-9]*\([0-9]*\).*/\1/')" -ge 15 ]
}

candidates() {
    if postgres=$(command -v postgres); then
        dirname "$(readlink -f "$postgres")"
    fi
    printf '%s\n' /usr/lib/postgresql/*/bin /usr/pgsql-*/bin /usr/local/pgsql/bin | sort -rV
}

if [ -n "${PG_BIN:-}" ]; then
    usable "$PG_BIN" && cd "$PG_BIN" && pwd && exit
    echo "PG_BIN is $PG_BIN, which does not hold the programs of PostgreSQL 15 or later" >&2
    exit 1
fi

for directory in $(candidates); do
    usable "$directory" && echo "$directory" && exit
done
echo "found no server of PostgreSQL 15 or later; install one, or set PG_BIN to its programs" >&2
exit 1
