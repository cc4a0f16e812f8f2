#!/bin/sh
# Runs test programs, $JOBS at a time, prints each one's results as it ends, and adds them up.
#   run-tests.sh PROGRAM...
set -eu

# Runs one program, and leaves its log and "PASSED FAILED SKIPPED" beside it.
run_one() {
    status=0
    started=$(date +%s)
    timeout --foreground --kill-after=10 "${TIME_LIMIT:-600}" "$1" >"$1.log" 2>&1 </dev/null || status=$?

    # A program can also fail outside its tests: by a crash, a leak or the time limit.
    awk -v status="$status" '
        /^\[ RUN      \]/ { run++; running = 1 }
        /^\[       OK \]/ { passed++; running = 0 }
        /^\[  SKIPPED \]/ && running { skipped++; running = 0 }
        /^\[==========\]/ { running = 0 }
        END {
            failed = run - passed - skipped
            if (status != 0 && failed == 0) failed = 1
            print passed + 0, failed, skipped + 0
        }' "$1.log" >"$1.counts"

    heading="== ${1##*/tests/}: $(($(date +%s) - started)) s"
    [ "$status" = 0 ] || heading="$heading, exit status $status"
    printf '%s\n%s\n' "$heading" "$(grep -v -e '^\[ RUN      \]' -e '^\[==========\]' "$1.log")"
}

if [ "${1:-}" = --one ]; then
    run_one "$2"
    exit
fi

# The programs share one initdb. Root's servers run as another user, who may be shut out of TMPDIR.
[ "$(id -u)" = 0 ] && parent=/tmp || parent=${TMPDIR:-/tmp}
TEST_TEMPLATES=$(mktemp -d "$parent/shardring-test-XXXXXX")
export TEST_TEMPLATES
trap 'rm -rf "$TEST_TEMPLATES"' EXIT
trap 'exit 130' INT TERM HUP PIPE
chmod 711 "$TEST_TEMPLATES"

for program; do rm -f "$program.counts"; done
printf '%s\n' "$@" | xargs -r -P "${JOBS:-$(($(nproc) < 6 ? $(nproc) + 2 : 8))}" -I {} "$0" --one {}

echo
passed=0 failed=0 skipped=0
for program; do
    read -r its_passed its_failed its_skipped <"$program.counts"
    passed=$((passed + its_passed)) failed=$((failed + its_failed)) skipped=$((skipped + its_skipped))
    [ "$its_failed" = 0 ] || echo "$its_failed failed in $program; see $program.log"
done
if [ "$skipped" = 0 ]; then
    echo "$passed passed, $failed failed"
else
    echo "$passed passed, $failed failed, $skipped skipped"
fi
[ "$failed" = 0 ] && [ $((passed + skipped)) -gt 0 ]
