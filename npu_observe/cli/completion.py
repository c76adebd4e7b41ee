"""Print the script that completes this program's commands in bash. Load it with
`source <(npu-observe completion bash)`. kubectl completes `kubectl npu` by itself, in every shell."""

import argparse

_BASH = r"""_npu_observe() {
  local words line last
  read -ra words <<<"${COMP_LINE:0:COMP_POINT}"
  [[ ${COMP_LINE:COMP_POINT-1:1} == ' ' ]] && words+=('')
  COMPREPLY=()
  while IFS= read -r line; do
    last=$line
    [[ $line == :* ]] || COMPREPLY+=("${line%%$'\t'*}")
  done < <(npu-observe __complete "${words[@]:1}" 2>/dev/null)
  [[ $last == :0 ]] && compopt -o default 2>/dev/null
  return 0
}
complete -F _npu_observe npu-observe"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash",))


def run(args: argparse.Namespace) -> int:
    print(_BASH)
    return 0
