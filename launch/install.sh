#!/usr/bin/env bash
# Usage: launch/install.sh [EXTRAS]
# Makes .venv (or $DGLKG_VENV) with Python 3.11 or 3.12 (or $PYTHON), and installs dglkg into it.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${DGLKG_VENV:-$root/.venv}

if [ ! -x "$venv/bin/pip" ]; then
  for python in ${PYTHON:-python3 python3.12 python3.11} ""; do
    [ -n "$python" ] || { echo "DGL needs Python 3.11 or 3.12. Install one, or set PYTHON to it." >&2; exit 2; }
    "$python" -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' 2>/dev/null && break
  done
  "$python" -m venv "$venv"
fi

# Install again only when what is asked for has changed.
stamp=$venv/installed-$({ echo "$root ${1:-}"; cat "$root/setup.cfg" "$root/launch/constraints.txt"; } | cksum | cut -d' ' -f1)
if [ ! -e "$stamp" ]; then
  echo "Installing dglkg into $venv. The first time takes a few minutes." >&2
  "$venv/bin/pip" install --quiet --constraint "$root/launch/constraints.txt" --editable "$root${1:+[$1]}"
  touch "$stamp"
fi
