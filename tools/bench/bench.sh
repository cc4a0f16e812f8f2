#!/bin/sh
# Measures each kind of work beside its baseline, in turns, on servers with default settings.
#   bench.sh BUILD-DIRECTORY [NAME]...
# Each benchmark is a file NAME.bench.sh here, which runs in a subshell and an empty directory.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
build=$(cd "$1" && pwd)
shift
# shellcheck source=tools/servers.sh
. "$here/../servers.sh"
# shellcheck source=tools/bench/fixtures.sh
. "$here/fixtures.sh"

# The turns to take, in each of which a benchmark measures both its work and the baseline.
# Quick work takes a multiple of them.
turns() {
    seq $((${TURNS:-5} * ${1:-1}))
}

# timed FILE COMMAND...: adds the command's duration, in seconds, to the samples in FILE.
timed() {
    samples=$1 began=$(date +%s.%N)
    shift
    "$@"
    echo "$began $(date +%s.%N)" | awk '{ print $2 - $1 }' >>"$samples"
}

median() {
    sort -g "$1" | awk '{ v[NR] = $1 } END { print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'
}

# report WORK UNIT FILE BASELINE-FILE FORMULA [TARGET]: prints a line of the results.
# FORMULA is an awk expression on one turn's `ours` and `base`; TARGET is such as "<= 1.2".
report() {
    paste "$3" "$4" | awk "{ ours = \$1; base = \$2; print $5 }" | sort -g >figures
    figure=$(median figures)
    printf '%-52s %9.5g %9.5g %-4s %6.2f %6.2f to %-6.2f %s%s\n' "$1" "$(median "$3")" \
        "$(median "$4")" "$2" "$figure" "$(head -n 1 figures)" "$(tail -n 1 figures)" "${6:-}" \
        "$([ -z "${6:-}" ] || awk "BEGIN { if (!($figure $6)) print \" MISSED\" }")"
}

[ $# -gt 0 ] || set -- ring statements loop across gateway move link pause far scale growth load
for name; do
    [ -f "$here/$name.bench.sh" ] || { echo "bench.sh: there is no benchmark \"$name\"" >&2 && exit 2; }
done

enter_workshop "$here/.."
for server in db1 db2 db3 db4; do start_server $server; done
echo "$(server_version), $(nproc) cores; medians of $(turns 1 | wc -l) turns or more"
printf '\n%-52s %9s %9s %-4s %6s %-16s %s\n' WORK SHARDRING BASELINE UNIT FIGURE ' ITS RANGE' TARGET
for name; do
    (
        mkdir "$name" && cd "$name"
        # shellcheck source=/dev/null
        . "$here/$name.bench.sh"
    )
done
