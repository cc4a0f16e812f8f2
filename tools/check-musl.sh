#!/bin/sh
# Compiles the library and shardctl against musl's headers. Needs Debian's musl-tools.
#   check-musl.sh BUILD-DIRECTORY
set -eu
build=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."

# Only the other libraries' headers, so that none of glibc's stands in for one that musl lacks.
headers=$(mktemp -d)
trap 'rm -r "$headers"' EXIT
for header in sqlite3.h ini.h jansson.h jansson_config.h csv.h; do
    ln -s "/usr/include/$header" "$headers"
done

musl-gcc -std=c11 -fsyntax-only -Wall -Wextra -Werror -D_GNU_SOURCE -DSHARDRING_VERSION='""' \
    -I. -Irouter -I"$build" -I"$headers" -I"$(pkg-config --variable=includedir libpq)" \
    router/*/*.c migrations/*/*.c tools/shardctl/*.c tools/shardctl/*/*.c
