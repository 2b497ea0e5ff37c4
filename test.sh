#!/usr/bin/env bash
# Installs what is missing and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")"
./install.sh --keep-flavor --tests
exec scripts/python -m pytest "$@"
