#!/usr/bin/env bash
# Usage, on every host: launch/several-hosts.sh HOSTS RANKS_PER_HOST FIRST_HOST:PORT MODEL DATA --out RUN [FLAGS]
# DATA (or PARTS) and RUN must be on a file system that all hosts share.
# The job continues the run in RUN, or replaces it if FLAGS has --overwrite. After a failure it restarts from
# its checkpoint, but a mistake in the command ends it with exit code 2.
# docs/distributed.md describes RESTARTS, JOIN_TIMEOUT, JOB_ID, LOCAL_ADDR and GLOO_SOCKET_IFNAME.
set -euo pipefail
hosts=${1:?give the number of hosts} ranks=${2:?give the ranks on each host} endpoint=${3:?give FIRST_HOST:PORT}
shift 3

# Each attempt adds --resume or --overwrite by itself; see dglkg/cli/rank.py.
arguments=() out='' overwrite='' previous=''
for word in "$@"; do
  [[ $previous == --out ]] && out=$word
  [[ $word == --out=* ]] && out=${word#--out=}
  if [[ $word == --overwrite ]]; then overwrite=1; else arguments+=("$word"); fi
  previous=$word
done
if [[ $overwrite && -f $out/manifest.json ]]; then
  DGLKG_OLD_CHECKSUM=$(sha256sum <"$out/manifest.json" | cut -d' ' -f1)
  export DGLKG_OLD_CHECKSUM DGLKG_OLD_MANIFEST=$out/manifest.json
fi

# torchrun and gloo learn this host's address from its name, which on Debian gives 127.0.1.1. The route to
# the first host gives an address that the other hosts can reach, and shows whether this is the first host.
timeout=${JOIN_TIMEOUT:-1800}
rendezvous=join_timeout=$timeout,read_timeout=$timeout
address=${LOCAL_ADDR:-}
address=${address//%h/${HOSTNAME%%.*}}
first=$(getent ahostsv4 "${endpoint%:*}" | awk 'NR == 1 {print $1}') || true
route=$(ip -o route get "$first" 2>/dev/null) || true
if [[ $route =~ \ src\ ([0-9.]+) && ${BASH_REMATCH[1]} != 127.* ]]; then
  [[ $route == local\ * ]] && rendezvous+=,is_host=${IS_HOST:-1}
  if [[ ! $address ]]; then
    address=${BASH_REMATCH[1]}
    export GLOO_SOCKET_IFNAME=${GLOO_SOCKET_IFNAME:-$(ip -o addr show to "$address" | awk 'NR == 1 {print $2}')}
  fi
fi

mistake=''
trap 'mistake=1' USR1
# Without TORCH_DISABLE_SHARE_RDZV_TCP_STORE, restarted ranks would find the dead ranks' addresses.
DGLKG_LAUNCHER=$$ TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 torchrun \
  --nnodes "$hosts" --nproc-per-node "$ranks" --max-restarts "${RESTARTS:-3}" \
  --rdzv-backend c10d --rdzv-endpoint "$endpoint" --rdzv-id "${JOB_ID:-dglkg}" --rdzv-conf "$rendezvous" \
  ${address:+--local-addr "$address"} -m dglkg.cli.rank train "${arguments[@]}" &
torchrun=$!
trap 'kill "$torchrun" 2>/dev/null || true' HUP INT TERM

# A signal interrupts `wait`, so wait again while torchrun lives.
until wait "$torchrun"; do
  code=$?
  [[ $mistake ]] && break
  kill -0 "$torchrun" 2>/dev/null || exit "$code"
done
[[ $mistake ]] || exit 0

# Usually all ranks have met the mistake and are ending. If only some have, the others would wait for them.
for _ in {1..100}; do
  kill -0 "$torchrun" 2>/dev/null || exit 2
  sleep 0.1 || true
done
trap '' USR1
kill "$torchrun" 2>/dev/null || true
wait "$torchrun" || true
exit 2
