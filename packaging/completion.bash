# shellcheck shell=bash
# Bash completion for softrvt. It reads --help, so it knows whatever the installed version does.

_softrvt() {
  local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} choices i
  COMPREPLY=()
  for ((i = 2; i < COMP_CWORD; i++)); do
    [[ ${COMP_WORDS[i]} == -- && ${COMP_WORDS[1]} == run ]] || continue
    if declare -F _command_offset >/dev/null; then
      _command_offset $((i + 1))
    elif ((COMP_CWORD == i + 1)); then
      mapfile -t COMPREPLY < <(compgen -c -- "$word")
    fi
    return
  done

  if ((COMP_CWORD == 1)); then
    choices="--help --version $("$1" --help | sed -n '/^Subcommands:/,$s/^  \([a-z]\+\).*/\1/p')"
  elif [[ $word == -* ]]; then
    choices=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null |
      sed -n 's/^  \(-.,\)\?\(--[a-z0-9-]\+\).*/\2/p')
  elif [[ $previous == --mutant ]]; then
    choices=$("$1" sim --list-mutants)
  else
    return # to file names
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _softrvt softrvt
