#!/usr/bin/env bash
# Usage: launch/quickstart.sh [DATA_SET]
# Installs dglkg and runs the demo: on a generated catalogue, or on a public data set such as ml-100k.
set -euo pipefail
launch=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
"$launch/install.sh" serve
dglkg=${DGLKG_VENV:-$launch/../.venv}/bin/dglkg

if [ $# -eq 0 ]; then
  exec "$dglkg" demo
fi
[ -d "data/raw/$1" ] || "$dglkg" fetch "$1" --out "data/raw/$1"
[ -d "data/$1" ] || "$dglkg" prepare "data/raw/$1" --out "data/$1"
exec "$dglkg" demo --data "data/$1"
