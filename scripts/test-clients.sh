#!/usr/bin/env bash
# Runs the real ElevenLabs, pipecat and LiveKit clients against a server on loopback. Arguments go to pytest.
# Needs uv. CLIENTS_PYTHON names their Python 3.12, if uv cannot find one.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."
./install.sh --keep-flavor --tests
clients=$PWD/build/clients # 700 MB, with pins that differ from the product's
[[ -x $clients/bin/python ]] || uv venv --quiet --python "${CLIENTS_PYTHON:-3.12}" "$clients"
UV_NATIVE_TLS=${UV_NATIVE_TLS:-1} uv pip sync --quiet --python "$clients/bin/python" tests/clients/requirements.txt
VOX8_CLIENTS_PYTHON=$clients/bin/python OMP_NUM_THREADS=1 exec scripts/python -m pytest tests/clients "$@"
