# shellcheck shell=bash
_kerf() { mapfile -t COMPREPLY < <(kubectl_complete-kerf "${COMP_WORDS[@]:1:COMP_CWORD}"); }
complete -o default -F _kerf kerf
