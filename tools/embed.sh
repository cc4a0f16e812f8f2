#!/bin/sh
# Turns SQL files into C strings: schema/move/log.sql becomes sql_move_log.
#   embed.sh header FILE...   prints their declarations, and lists those that are installed
#   embed.sh source FILE      prints one definition
set -eu

symbol() {
    echo "$1" | sed 's|^schema/|sql_|; s|\.sql$||; s|[^a-z0-9]|_|g'
}

# list NAME FOLDER FILE...: a macro with an initializer, {path, text}, for each file in that folder.
list() {
    printf '#define %s' "$1"
    folder=$2
    shift 2
    for file; do
        [ "${file%/*}" != "$folder" ] || printf ' {"%s", %s},' "${file##*/}" "$(symbol "$file")"
    done
    echo
}

mode=$1
shift
case $mode in
header)
    echo '#pragma once'
    for file; do echo "extern const char $(symbol "$file")[];"; done
    list SQL_SHARD_TABLES schema/shard/tables "$@"
    list SQL_SHARD_FUNCTIONS schema/shard/functions "$@"
    list SQL_GATEWAY_FUNCTIONS schema/gateway/functions "$@"
    ;;
source)
    echo "extern const char $(symbol "$1")[];"
    echo "const char $(symbol "$1")[] = {"
    od -An -v -tx1 "$1" | sed "s/ \(..\)/'\\\\x\1',/g"
    echo '0};'
    ;;
esac
