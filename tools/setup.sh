#!/bin/sh
# Finds out what is missing for a job, and on Debian or Ubuntu installs it.
#   setup.sh build                              only names what is missing
#   setup.sh demo | test | model | bench | ...   installs it too
set -eu

job=$1
tools=$(dirname "$0")
packages=
descriptions=

# lack DEBIAN-PACKAGE DESCRIPTION
lack() {
    packages="$packages $1"
    descriptions="$descriptions
  $2"
}

need_library() {
    pkg-config --exists "$1" 2>/dev/null || lack "$2" "$1, with its headers"
}

# need_program PROGRAM DEBIAN-PACKAGE
need_program() {
    command -v "$1" >/dev/null || [ -x "/usr/sbin/$1" ] || lack "$2" "$1"
}

# Comes last, since its package is installed apart.
need_server() {
    "$tools/find-postgres.sh" >/dev/null 2>&1 ||
        lack postgresql "a server of PostgreSQL 15 or later (PG_BIN can name its bin directory)"
}

has_header() {
    # shellcheck disable=SC2086 # CC may hold arguments
    echo "#include <$1>" | ${CC:-cc} ${CPPFLAGS:-} -E - >/dev/null 2>&1
}

survey() {
    packages=
    descriptions=
    has_header stdio.h || lack "gcc libc6-dev" "a C compiler"
    need_program pkg-config pkg-config
    need_library libpq libpq-dev
    need_library sqlite3 libsqlite3-dev
    need_library inih libinih-dev
    need_library jansson libjansson-dev
    has_header csv.h || lack libcsv-dev "libcsv, with its headers"
    case $job in
    test)
        need_library cmocka libcmocka-dev
        need_library libuv libuv1-dev
        need_program pgbouncer pgbouncer
        need_program zsh zsh
        need_program openssl openssl
        PATH=/usr/bin:$PATH python3 -c 'import psycopg2' 2>/dev/null ||
            lack python3-psycopg2 "Python 3 with psycopg2"
        need_server
        ;;
    bench)
        need_library libmemcached libmemcached-dev
        need_program pgbouncer pgbouncer
        need_program sqlite3 sqlite3
        env time --version >/dev/null 2>&1 || lack time "GNU time"
        need_server
        ;;
    model) need_program spin spin ;;
    demo) need_server ;;
    deb) need_program dpkg-shlibdeps dpkg-dev ;;
    fuzz)
        echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' |
            clang -fsanitize=fuzzer,address -x c -o /dev/null - 2>/dev/null ||
            lack "clang libclang-rt-dev" "clang with libFuzzer"
        ;;
    esac
}

give_up() {
    echo "shardring needs these, which are missing:$descriptions"
    echo "On Debian 12, Ubuntu 24.04 or later: sudo apt-get install$packages"
    exit 1
} >&2

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Quiet unless it fails.
apt_install() {
    output=$(as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -q -y --no-install-recommends "$@" 2>&1) && return
    echo "$output" >&2
    exit 1
}

# The server's package would create a cluster and leave it running; we only want its programs.
install_server() {
    no_cluster=/etc/postgresql-common/createcluster.d/shardring-setup.conf
    apt_install postgresql-common
    trap 'as_root rm -f "$no_cluster"' EXIT
    trap 'exit 130' INT TERM
    as_root mkdir -p "$(dirname "$no_cluster")"
    echo 'create_main_cluster = false' | as_root tee "$no_cluster" >/dev/null
    apt_install postgresql
}

# A wrong PG_BIN is nothing that a package would mend.
if [ "$job" != build ] && [ -n "${PG_BIN:-}" ]; then
    "$tools/find-postgres.sh" >/dev/null
fi

survey
[ -n "$packages" ] || exit 0
[ "$job" != build ] || give_up
command -v apt-get >/dev/null || give_up
[ "$(id -u)" = 0 ] || command -v sudo >/dev/null || give_up

echo "Installing with apt-get:$packages"
as_root apt-get update -qq || give_up
# shellcheck disable=SC2086 # a list of words
[ -z "${packages% postgresql}" ] || apt_install ${packages% postgresql}
[ "$packages" = "${packages% postgresql}" ] || install_server
survey
[ -z "$packages" ] || give_up
