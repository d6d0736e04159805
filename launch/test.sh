#!/usr/bin/env bash
# Usage: launch/test.sh [PYTEST_ARGUMENTS]
# Installs dglkg with its test tools and runs the tests.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
launch/install.sh serve,test,lint
exec "${DGLKG_VENV:-.venv}/bin/python" -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
