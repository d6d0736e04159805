#!/usr/bin/env bash
# Usage: launch/check-gpu.sh [--edges N] [--minutes N]
# Installs dglkg with its test tools, runs the GPU tests and benchmarks, and prints a table within ten minutes.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
launch/install.sh serve,test,lint
exec "${DGLKG_VENV:-.venv}/bin/python" -m tests.benchmarks.gpu "$@"
