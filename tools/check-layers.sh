#!/bin/sh
# Checks who includes whom. A folder may include itself and the folders before it in this list, and
# only a folder's own files may include its internal.h. docs/internals/architecture.md explains it.
set -eu
cd "$(dirname "$0")/.."

layers='
router/base router/map router/host router/login router/statement router/wire router/route
router/commit router/api
migrations/base migrations/placement migrations/watch migrations/shard migrations/cluster
migrations/journal migrations/index migrations/provision migrations/check migrations/plan
migrations/move migrations/close
migrations/meaning migrations/data migrations/load migrations/ddl migrations/admin
migrations/gateway migrations/change
tools/shardctl/cli tools/shardctl/output tools/shardctl/report tools/shardctl/commands
tools/shardctl/data tools/shardctl
tests/support tests/support/cluster tests/support/stages tests/formats'

grep -r --include='*.[ch]' -E '^#include "(router|migrations|tools|tests)/.*/' \
    router migrations tools/shardctl tests/support tests/formats | LAYERS=$layers awk -F '"' '
    function folder(path) { sub("/[^/]*$", "", path); return path }
    function refuse(why) { print file " includes " $2 ", " why; failed = 1 }
    BEGIN { for (n = split(ENVIRON["LAYERS"], list, " "); n > 0; n--) rank[list[n]] = n }
    {
        file = substr($1, 1, index($1, ":") - 1)
        from = folder(file)
        to = folder($2)
        if (!(from in rank) || !(to in rank)) refuse("and one of their folders is in no layer")
        else if (rank[to] > rank[from]) refuse("which is in a later layer")
        else if ($2 ~ /\/internal\.h$/ && to != from) refuse("which is internal to its folder")
    }
    END { exit failed }'
