#!/usr/bin/env bash
# The vox8 command, installed on first use. LocalAI starts it as: run.sh --addr HOST:PORT
set -euo pipefail
root=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
[[ -d $root/python ]] || "$root/install.sh" --keep-flavor  # A package brings its own Python and installs nothing.
exec "$root/scripts/python" -m vox8 "$@"
