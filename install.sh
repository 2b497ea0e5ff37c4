#!/usr/bin/env bash
# Makes venv/ with every package pinned. Safe to run again: it does nothing when venv/ is up to date.
#
#   ./install.sh [--keep-flavor] [--tests] [cublas12|cublas13|cpu]
#
# The flavor is the argument, else LocalAI's BUILD_TYPE and CUDA_MAJOR_VERSION, else (with --keep-flavor) the one
# installed, else what the NVIDIA driver supports. PYTHON names an interpreter, 3.10 to 3.12.
set -euo pipefail
root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")" && pwd)
# shellcheck source=scripts/stack.sh
source "$root/scripts/stack.sh"
venv=$root/venv

keep='' tests='' flavor=''
for word in "$@"; do
    case $word in
    --keep-flavor) keep=1 ;;
    --tests) tests=1 ;;
    -h | --help) exec sed -n '2,7s/^# \?//p' "$0" ;;
    *) flavor=$word ;;
    esac
done

# Triton builds its launchers against Python's headers, so an interpreter that has them comes first.
find_python() {
    local test python candidates=(python3.12 python3.11 python3.10 python3)
    local suits='import os, sys, sysconfig; assert (3, 10) <= sys.version_info[:2] <= (3, 12)'
    local headers='assert os.path.exists(sysconfig.get_config_var("INCLUDEPY") + "/Python.h")'
    [[ -z ${PYTHON:-} ]] || candidates=("$PYTHON")
    for test in "$suits; $headers" "$suits"; do
        for python in "${candidates[@]}"; do
            "$python" -I -c "$test; print(sys.executable)" 2>/dev/null && return
        done
        if [[ -z ${PYTHON:-} ]] && uv python install --no-bin 3.12 &>/dev/null; then
            uv python find --managed-python --system 3.12 && return
        fi
        [[ $flavor == cpu ]] || say "found no Python with headers (python3-dev), which the fast GPU path needs"
    done
    fail "${PYTHON:-each python3 on the PATH} is not Python 3.10, 3.11 or 3.12; install one, or uv, or set PYTHON"
}

# A stamp is written last, so an interrupted install starts again.
stamp() { echo "$flavor $(cd "$root" && cat "$@" | cksum)"; }
current() { [[ -x $venv/bin/python && $(cat "$venv/$1" 2>/dev/null) == "$2" ]]; }

[[ $(uname -sm) == "Linux x86_64" ]] || fail "the pins are for Linux on x86-64; elsewhere, try pip install $root"
exec 9<"$root/install.sh" && flock 9

flavor=$(asked_flavor "$flavor")
[[ $flavor || ! $keep || ! -f $venv/stack.stamp ]] || read -r flavor _ <"$venv/stack.stamp"
[[ $flavor ]] || flavor=$(driver_flavor)

wanted=$(stamp requirements.txt requirements-no-deps.txt "requirements-$flavor.txt")
if ! current stack.stamp "$wanted" || [[ ${PYTHON:-} && $("$PYTHON" -V) != $("$venv/bin/python" -V) ]]; then
    python=$(find_python)
    "$python" -I -m venv --clear --without-pip "$venv"
    install_stack "$venv/bin/python" "$flavor"
    echo "$wanted" >"$venv/stack.stamp"
    say "installed $flavor for $("$venv/bin/python" -V) in $venv"
fi
if [[ $tests ]] && wanted=$(stamp requirements-test.txt) && ! current tests.stamp "$wanted"; then
    install_pins "$venv/bin/python" -r "$root/requirements-test.txt"
    echo "$wanted" >"$venv/tests.stamp"
fi
