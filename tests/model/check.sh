#!/bin/sh
# Checks the model of a move with spin: it must have no fault, and one without each mechanism.
#   check.sh WORK-DIRECTORY
set -eu

model=$(realpath "$(dirname "$0")/move.pml")
mkdir -p "$1"
cd "$1"

# expect FAULTS SPIN-OPTION...
expect() {
    faults=$1
    shift
    spin "$@" -a "$model"
    ${CC:-cc} -O1 -w -DSAFETY -o pan pan.c
    ./pan -w24 >report || true
    # A search that was cut short proves nothing, and nor does one that leaves a step unreached.
    if ! grep -q "errors: $faults\$" report || grep -q 'too small\|out of memory' report ||
        { [ "$faults" = 0 ] && grep 'move\.pml:' report | grep -qv '"-end-"'; }; then
        cat report
        echo "the model with $* should have $faults faults"
        exit 1
    fi
    echo "$*: $faults faults in $(awk '/states, stored/ { print $1 }' report) states"
}

expect 0 -DRUNS=2 -DAT_ONCE=2
expect 0 -DRUNS=3 -DAT_ONCE=1
expect 1 -DWITHOUT_RECEIPTS
expect 1 -DWITHOUT_EVIDENCE
expect 1 -DWITHOUT_FENCE
