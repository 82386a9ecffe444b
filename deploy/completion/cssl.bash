# shellcheck shell=bash
# Bash completion for cssl. Commands and flags come from the program's own help, so they cannot fall behind.

_cssl_offer() { mapfile -t COMPREPLY < <(compgen -W "$1" -- "${COMP_WORDS[COMP_CWORD]}"); }

_cssl_node_names() { # PROGRAM CONFIG
    timeout 2 "$1" status -c "${2/#\~/$HOME}" 2>/dev/null |
        awk '$2 ~ /^[ghd]agent$/ && $1 ~ /^[A-Za-z0-9][A-Za-z0-9._-]*$/ { print $1 }' | sort -u
}

# Whatever it offers nothing for falls to file names.
_cssl() {
    local program=${1/#\~/$HOME} word=$2 previous=$3 command=${COMP_WORDS[1]} help config operands=0 i
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        _cssl_offer "--help --version $("$program" --help | awk '/^  [a-z]/ { print $1 }')"
        return
    fi
    help=$("$program" help "$command" 2>/dev/null | grep -E '^ +(-., )?--')
    for ((i = 2; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == -c || ${COMP_WORDS[i]} == --config ]]; then
            config=${COMP_WORDS[++i]}
        elif [[ $help == *"${COMP_WORDS[i]} "[A-Z]* && ${COMP_WORDS[i]} == --* ]]; then
            ((++i))
        elif [[ ${COMP_WORDS[i]} != -* ]]; then
            ((++operands))
        fi
    done

    if [[ $word == -* ]]; then
        _cssl_offer "$(grep -oE -- '--[a-z-]+' <<<"$help" | sort -u)"
    elif [[ $previous == --mode ]]; then
        _cssl_offer 'http tcp'
    elif [[ $previous == --*-user ]]; then
        _cssl_offer "$(compgen -u)"
    elif ((i == COMP_CWORD)); then # not a flag's value
        case $command:$operands in
        issue:2) _cssl_offer 'gagent hagent dagent acme' ;;
        role:1) _cssl_offer 'handshake data both auto' ;;
        drain:0 | undrain:0 | role:0 | revoke:0) _cssl_offer "$(_cssl_node_names "$program" "$config")" ;;
        esac
    fi
}

complete -o default -F _cssl cssl
