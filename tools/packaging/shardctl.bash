# shellcheck shell=bash
# Completion for bash. The commands and options come from shardctl's own help.

_shardctl() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    local commands word choices command=

    commands=$("$1" --help | sed -n 's/^  \([a-z]\+\( [a-z]\+\)\?\)  .*/\1/p')
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $'\n'$commands$'\n' != *$'\n'"$command$word"[$' \n']* ]] || command+="$word "
    done

    case $previous in
    --placement) choices='balanced hashed' ;;
    --by) choices='ring rows bytes' ;;
    --accept) choices=$("$1" rebalance --accept '' 2>&1 | sed -n 's/.*kinds are: //p' | tr -d ,.) ;;
    --type) choices='int text uuid' ;;
    --catalog | --config | --file | --report) choices= ;;
    *)
        if [[ $current == -* ]]; then
            # shellcheck disable=SC2086 # up to two words
            choices=$("$1" $command --help | sed -n 's/^  \(--[a-z-]*\).*/\1/p')
        else
            choices=$(sed -n "s/^$command\\([a-z]*\\).*/\\1/p" <<<"$commands" | uniq)
        fi
        ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
}

complete -o default -F _shardctl shardctl
