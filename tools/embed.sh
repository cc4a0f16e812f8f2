#!/bin/sh
# Turns SQL files into C strings: schema/move/log.sql becomes sql_move_log.
#   embed.sh header FILE...   prints their declarations
#   embed.sh source FILE      prints one definition
set -eu

symbol() {
    echo "$1" | sed 's|^schema/|sql_|; s|\.sql$||; s|[^a-z0-9]|_|g'
}

mode=$1
shift
case $mode in
header)
    echo '#pragma once'
    for file; do echo "extern const char $(symbol "$file")[];"; done
    ;;
source)
    echo "extern const char $(symbol "$1")[];"
    echo "const char $(symbol "$1")[] = {"
    od -An -v -tx1 "$1" | sed "s/ \(..\)/'\\\\x\1',/g"
    echo '0};'
    ;;
esac
