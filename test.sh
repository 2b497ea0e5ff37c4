#!/usr/bin/env bash
# Installs what is missing and runs the tests, in several processes. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")"
./install.sh --keep-flavor --tests
unset PYTHONDONTWRITEBYTECODE # Images set it, and each of a hundred child processes would compile its imports anew.
OMP_NUM_THREADS=1 exec scripts/python -m pytest -n auto --maxprocesses 4 --dist worksteal "$@"
