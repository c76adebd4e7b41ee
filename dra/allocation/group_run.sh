#!/bin/sh
# Waits for the group's rank table, sets the launchers' variables that are not set yet, and becomes COMMAND.
# The daemon writes `variables` once the table is complete. That file is read as data, never run.

if [ "$#" -eq 0 ]; then
  echo "usage: $0 COMMAND [ARGUMENT...]" >&2
  exit 2
fi
case $0 in */*) _npu_directory=${0%/*} ;; *) _npu_directory=. ;; esac

_npu_default() { # NAME VALUE
  case $1 in '' | [0-9]* | *[!A-Z0-9_]*) return ;; esac
  eval "_npu_is_set=\${$1+yes}"
  [ -n "$_npu_is_set" ] || export "$1=$2"
}

# The daemon removes the file when the group starts again, which may happen between the test and the read.
_npu_load() {
  [ -s "$_npu_directory/variables" ] || return 1
  while IFS='=' read -r _npu_name _npu_value; do
    case $_npu_name in
      pod_address) _npu_address=$_npu_value ;;
      *) _npu_default "$_npu_name" "$_npu_value" ;;
    esac
  done <"$_npu_directory/variables"
}

# Finds the interface that has the pod's address. The address is in hex, as /proc/net prints it.
_npu_find_interface() {
  _npu_interface='' _npu_best=-1
  case $_npu_address in '' | *[!0-9a-f]*) return ;; esac
  if [ "${#_npu_address}" -eq 32 ]; then
    while IFS=' 	' read -r _npu_own _npu_ _npu_ _npu_ _npu_ _npu_name; do
      [ "$_npu_own" != "$_npu_address" ] || _npu_interface=$_npu_name
    done </proc/net/if_inet6
    return
  fi
  while IFS=' 	' read -r _npu_name _npu_net _npu_ _npu_ _npu_ _npu_ _npu_ _npu_mask _npu_; do
    case $_npu_name:$_npu_net$_npu_mask in \*:* | *:*[!0-9A-F]*) continue ;; esac # a blackhole, or the heading
    if [ $((0x$_npu_address & 0x$_npu_mask)) -eq $((0x$_npu_net)) ] && [ $((0x$_npu_mask)) -gt "$_npu_best" ]; then
      _npu_interface=$_npu_name _npu_best=$((0x$_npu_mask))
    fi
  done </proc/net/route
}

_npu_address=''
trap 'exit 143' TERM # a container's first process ignores a signal that it has no handler for
trap 'exit 130' INT
if ! _npu_load; then
  echo "npu-observe: waiting for the rank table. The pod needs the label npu-observe.io/group," \
    "and 'kubectl get npugroups' says what its group waits for." >&2
  until _npu_load; do sleep 1 2>/dev/null || :; done
fi
trap - TERM INT

# torchrun reads its options from these, so they follow any of the usual names that the pod has set.
_npu_default PET_MASTER_ADDR "$MASTER_ADDR"
_npu_default PET_MASTER_PORT "$MASTER_PORT"
_npu_default PET_NNODES "$NNODES"
_npu_default PET_NODE_RANK "$NODE_RANK"
_npu_default PET_NPROC_PER_NODE "$NPROC_PER_NODE"

_npu_find_interface
if [ -n "$_npu_interface" ]; then
  for _npu_name in GLOO_SOCKET_IFNAME TP_SOCKET_IFNAME HCCL_SOCKET_IFNAME; do
    _npu_default "$_npu_name" "$_npu_interface"
  done
fi
exec "$@"
