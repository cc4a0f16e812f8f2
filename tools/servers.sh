# shellcheck shell=sh
# Throwaway servers with initdb's settings, for the demo and the benchmarks, which source this.
# A server's name is also its libpq service. They all stop, and their files go, when the script ends.

servers=

# PostgreSQL will not run as root.
as_server() {
    if [ "$(id -u)" = 0 ]; then
        setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@"
    else
        "$@"
    fi
}

# sql SERVER PSQL-OPTION...
sql() {
    service=$1
    shift
    "$bin/psql" --no-psqlrc --quiet --tuples-only --no-align --set=ON_ERROR_STOP=1 \
        --dbname="service=$service" "$@"
}

random_number() {
    od -An -N"$1" -tu"$1" /dev/urandom | tr -d ' '
}

random_port() {
    echo $((10000 + $(random_number 2) % 20000))
}

# add_service NAME PORT PASSWORD
add_service() {
    printf '[%s]\nhost=127.0.0.1\nport=%s\ndbname=postgres\nuser=owner\npassword=%s\n' "$@" \
        >>"$PGSERVICEFILE"
}

# Listens on loopback, on a port that it finds free, and wants a password.
start_server() {
    password=$(random_number 8)
    mkdir -m 700 "$1"
    echo "$password" | install -m 600 /dev/stdin "$1.password"
    [ "$(id -u)" != 0 ] || chown nobody "$1" "$1.password"
    as_server "$bin/initdb" --no-sync --auth=scram-sha-256 --username=owner --encoding=UTF8 \
        --locale=C --pwfile="$1.password" "$1" >/dev/null
    servers="$servers $1"
    for attempt in 1 2 3 4 last; do
        port=$(random_port)
        as_server "$bin/pg_ctl" start --silent --pgdata="$work/$1" --log="$work/$1/log" \
            --options="-h 127.0.0.1 -p $port -k ''" 2>/dev/null && break
        [ $attempt != last ] || { cat "$1/log" >&2 && exit 1; }
    done
    add_service "$1" "$port" "$password"
}

# Also ends the process whose id is in $background.
leave_workshop() {
    trap '' INT TERM HUP PIPE
    [ -z "${background:-}" ] || kill "$background" 2>/dev/null || true
    for server in $servers; do
        as_server "$bin/pg_ctl" stop --pgdata="$work/$server" --mode=immediate >/dev/null 2>&1 || true
    done
    wait
    cd / && rm -rf "$work"
}

# enter_workshop TOOLS-DIRECTORY: goes to a new directory, $work, away from the user's own settings.
enter_workshop() {
    bin=$("$1/find-postgres.sh")
    for variable in $(env | sed -n 's/^\(PG[A-Z_]*\|SHARDRING_[A-Z_]*\)=.*/\1/p'); do
        unset "$variable"
    done
    work=$(mktemp -d /tmp/shardring-XXXXXX)
    trap leave_workshop EXIT
    trap 'exit 130' INT TERM HUP PIPE
    chmod 711 "$work"
    cd "$work" || exit
    export LC_ALL=C PG_BIN="$bin" PGSERVICEFILE="$work/services"
    install -m 600 /dev/null "$PGSERVICEFILE"
}

server_version() {
    "$bin/postgres" --version | cut -d' ' -f2,3 | tr -d '()'
}
