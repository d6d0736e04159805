#!/usr/bin/env bash
# Usage: launch/one-host.sh RANKS kgat|kprn DATA --out RUN [FLAGS]
# Trains with RANKS processes here, one a GPU if there are GPUs. A failed job restarts from its checkpoint.
set -euo pipefail
ranks=${1:?give the number of ranks, then the arguments of dglkg train}
shift
export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1  # a restart must not meet the dead ranks' addresses
exec torchrun --nnodes 1 --nproc-per-node "$ranks" --max-restarts "${RESTARTS:-3}" \
  --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 \
  -m dglkg train "$@" --resume
