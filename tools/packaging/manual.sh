#!/bin/sh
# Fills in a manual page from shardctl's help and from the header, so that it cannot differ from them.
#   manual.sh TEMPLATE VERSION SHARDCTL HEADER
set -eu

template=$1 version=$2 shardctl=$3 header=$4

escape() {
    sed 's/\\/\\e/g; s/-/\\-/g; s/^[.'"'"']/\\\&&/'
}

# The part of a help text between a heading and the next empty line, as a list.
options_under() {
    sed -n "/^$1/,/^\$/s/^  \\(.\\{23\\}\\)/\\1|/p" | escape |
        awk -F' *[|]' '{ printf ".TP\n.B %s\n%s\n", $1, $2 }'
}

commands() {
    "$shardctl" --help | sed -n '/^Commands:/,/^$/s/^  \(.\{16\}\).*/\1/p' | while read -r command; do
        # shellcheck disable=SC2086 # one word or two
        help=$("$shardctl" $command --help)
        echo "$help" | sed -n '3{s/^Usage: shardctl //; s/ \[OPTION\]\.\.\.//; s/ $//; p}' |
            escape | sed 's/^/.SS /'
        echo "$help" | sed -n '1s/^[^:]*: \(.\)\(.*\)/\u\1\2./p; /^\(Options\|For every command\):/q; 5,$p' |
            grep . | escape
        echo "$help" | options_under Options:
    done
}

# Comments become text, and declarations stay as they are.
declarations() {
    sed -n '/visibility push/,/visibility pop/p' "$header" | grep -v '^#' | escape | awk '
        function leave_code() { if (code) print ".fi\n.ft\n.RE"; code = 0 }
        /^\/\* [A-Z][a-z ]*(\..*)? \*\/$/ && blank && (getline following) && following == "" {
            leave_code(); gsub(/^\/\* | \*\/$/, ""); title = $0; sub(/\..*/, "", title)
            print ".SS " title; headed = !sub(/^[^.]*\. /, ""); if (!headed) print; next
        }
        following != "" { line($0); $0 = following; following = "" }
        { line($0) }
        function line(text) {
            blank = text == ""
            if (text ~ /^\/\*/) { leave_code(); if (!headed) print ".PP" }
            headed = 0
            if (text ~ /^(\/| )\*/) {
                gsub(/^(\/| )\*\/? ?| ?\*\/$/, "", text)
                if (text != "") print text
            } else if (blank) {
                leave_code()
            } else {
                if (!code++) print ".RS 2\n.sp\n.ft B\n.nf"
                print text
            }
        }
        END { leave_code() }'
}

while IFS= read -r line; do
    case $line in
    @COMMANDS@) commands ;;
    @OPTIONS@) "$shardctl" --help | options_under 'For every command:' ;;
    @DECLARATIONS@) declarations ;;
    .TH*) echo "$line \"shardring $version\"" ;;
    *) printf '%s\n' "$line" ;;
    esac
done <"$template"
