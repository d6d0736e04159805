#!/usr/bin/env bash
# Usage, on every host: launch/several-hosts.sh HOSTS RANKS_PER_HOST FIRST_HOST:PORT kgat|kprn DATA --out RUN [FLAGS]
# DATA (or PARTS) and RUN must be on a file system that all hosts share.
# Set LOCAL_ADDR and GLOO_SOCKET_IFNAME where the other hosts cannot reach this one by its name.
set -euo pipefail
hosts=${1:?give the number of hosts} ranks=${2:?give the ranks on each host} meeting=${3:?give FIRST_HOST:PORT}
shift 3
export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1  # a restart must not meet the dead ranks' addresses
exec torchrun --nnodes "$hosts" --nproc-per-node "$ranks" --max-restarts "${RESTARTS:-3}" \
  --rdzv-backend c10d --rdzv-endpoint "$meeting" --rdzv-id "${JOB_ID:-dglkg}" ${LOCAL_ADDR:+--local-addr "$LOCAL_ADDR"} \
  -m dglkg train "$@" --resume
