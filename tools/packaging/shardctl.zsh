#compdef shardctl
# Completion for zsh. The commands and options come from shardctl's own help.

local -a commands choices
local word command

commands=(${(f)"$($words[1] --help | sed -n 's/^  \([a-z]\+\( [a-z]\+\)\?\)  \+/\1:/p')"})
for word in $words[2,CURRENT-1]; do
    (( $commands[(I)${(b)command}${(b)word}[ :]*] )) && command+="$word "
done

case $words[CURRENT-1] in
--placement) choices=(balanced hashed) ;;
--by) choices=(ring rows bytes) ;;
--accept) choices=($($words[1] rebalance --accept '' 2>&1 | sed -n 's/.*kinds are: //p' | tr -d ,.)) ;;
--type) choices=(int text uuid) ;;
--catalog | --config | --file | --report) ;;
*)
    if [[ $words[CURRENT] == -* ]]; then
        choices=(${(f)"$($words[1] ${=command} --help | sed -n 's/^  \(--[a-z-]*\) [A-Z,]* */\1:/p')"})
    else
        choices=(${(fu)"$(print -l $commands | sed -n "s/^$command//; T; s/^\([a-z]*\) [a-z]*:.*/\1/; p")"})
    fi
    ;;
esac

if (( $#choices )); then _describe shardctl choices; else _files; fi
