#!/bin/bash
# Completion for weir and weirctl. It reads their help, which comes from their tables of commands.

# The lines of standard input that start with the word being completed.
_weir_offer() {
    local word
    while IFS= read -r word; do
        if [[ $word == "${COMP_WORDS[COMP_CWORD]}"* ]]; then COMPREPLY+=("$word"); fi
    done
}

# Prints the words that may follow a command's first words, which may be none.
_weir_next_words() {
    "$1" --help 2>/dev/null | awk -v typed="$2" '
        /^  [a-z]/ {
            count = split(typed, words)
            for (i = 1; i <= count; i++)
                if ($i != words[i]) next
            if ($i ~ /^[a-z][a-z-]*$/) print $i
        }' | sort -u
}

_weir() {
    local program=$1 previous=${COMP_WORDS[COMP_CWORD - 1]} typed=() word skip='' help
    COMPREPLY=()
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ $skip ]]; then
            skip=
        elif [[ $word == -s || $word == --socket ]]; then
            skip=yes
        elif [[ $word == -* ]]; then
            ((${#typed[@]} == 0)) || break
        elif [[ $word != help && $word == [a-z]* && ${#typed[@]} -lt 2 ]]; then
            typed+=("$word")
        fi
    done
    if [[ ${COMP_WORDS[COMP_CWORD]} == -* ]]; then
        help=$("$program" "${typed[@]}" --help 2>/dev/null)
        _weir_offer < <(grep -oE -- '--[a-z][a-z-]*' <<<"$help --help" | sort -u)
    elif [[ $previous != -* || $previous == --json ]]; then
        _weir_offer < <(_weir_next_words "$program" "${typed[*]}")
    fi
}

# Where there is nothing to offer, the shell offers files.
complete -o default -F _weir weir weirctl
