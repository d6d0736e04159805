#!/usr/bin/env bash
# Usage: launch/one-host.sh RANKS MODEL DATA --out RUN [FLAGS]
# Trains with RANKS processes on this host, one for each GPU if there are GPUs. See several-hosts.sh.
set -euo pipefail
ranks=${1:?give the number of ranks, then the arguments of dglkg train}
shift
# Port 0 takes any free port.
LOCAL_ADDR=127.0.0.1 exec "$(dirname "${BASH_SOURCE[0]}")/several-hosts.sh" 1 "$ranks" 127.0.0.1:0 "$@"
