#!/usr/bin/env bash
# Builds dist/NAME, a LocalAI backend that brings its own Python and runs wherever it is copied.
#
#   scripts/package.sh [cublas12|cublas13|cpu]
#
# The Python comes from conda-forge if micromamba is installed, and else from uv.
set -euo pipefail
root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
# shellcheck source=scripts/stack.sh
source "$root/scripts/stack.sh"
python_version=3.12

flavor=$(asked_flavor "${1:-}")
[[ $flavor ]] || flavor=$(driver_flavor)
name=${flavor/cublas/cuda}-voxcpm
draft=$root/dist/.$name.draft
rm -rf "$draft"
mkdir -p "$draft/scripts"
trap 'rm -rf "$draft"' EXIT

if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --always-copy --prefix "$draft/python" --override-channels --channel conda-forge \
        "python=$python_version" >&2
elif uv --version &>/dev/null; then
    uv python install --no-bin --install-dir "$draft/download" "$python_version"
    mv "$draft/download/cpython-$python_version".* "$draft/python"
    rm -r "$draft/download"
else
    fail "a package needs a relocatable Python; install uv or micromamba to fetch one"
fi
python=$draft/python/bin/python

install_stack "$python" "$flavor"
tar -C "$root" --exclude __pycache__ -c run.sh backend.py scripts/{python,cc} vox8 examples docs LICENSE NOTICE |
    tar -C "$draft" -x
echo "{\"name\": \"$name\", \"alias\": \"voxcpm\"}" >"$draft/metadata.json"

# A copy has new file times, so the bytecode must not depend on them. Some wheels hold files that do not compile.
"$python" -I -m compileall -qq -f -j 0 --invalidation-mode checked-hash "$draft/vox8" "$draft/python/lib" || true
"$draft/run.sh" say "Hello world." --model demo --device cpu -o "$draft/check.wav"
rm "$draft/check.wav"

rm -rf "${root:?}/dist/$name"
mv "$draft" "$root/dist/$name"
say "built dist/$name. Run this in the folder where LocalAI is started, or add --backends-path with its backends folder:"
echo "local-ai backends install $(printf %q "$root/dist/$name") $name voxcpm"
