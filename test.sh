#!/usr/bin/env bash
# Installs what is missing and runs the tests, a process to a core. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")"
./install.sh --keep-flavor --tests
OMP_NUM_THREADS=1 exec scripts/python -m pytest -n auto --maxprocesses 4 --dist worksteal "$@"
