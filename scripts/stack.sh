# shellcheck shell=bash disable=SC2154
# Choosing and installing a flavor's pinned packages. Sourced by install.sh and scripts/package.sh, which set $root.

say() { echo "vox8: $*" >&2; }
fail() { say "$*"; exit 1; }

# Prints the flavor that the argument or LocalAI's variables ask for, if they do.
asked_flavor() {
    local flavor=${1:-${BUILD_TYPE:-}}
    [[ $flavor != cublas ]] || flavor+=${CUDA_MAJOR_VERSION:-12}
    [[ $flavor =~ ^(cublas12|cublas13|cpu|)$ ]] || fail "there is no flavor $flavor; choose cublas12, cublas13 or cpu"
    echo "$flavor"
}

driver_flavor() {
    local cuda oldest
    cuda=$(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA [A-Za-z ]*Version: *\([0-9]*\).*/\1/p') || true
    if [[ -z $cuda ]]; then
        say "no NVIDIA driver answers, so this installs for the CPU"
        echo cpu
        return
    fi
    # CUDA 12.8's torch has no code for cards before Volta, and CUDA 13's none for cards before Turing.
    oldest=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | tr -dc '0-9\n' | sort -n |
        awk '$1 >= 70 { print; exit } END { if (!NR) print 70 }') || true
    if [[ -z $oldest ]]; then
        say "PyTorch has no code for Maxwell and Pascal cards (GTX 9 and 10 series), so this installs for the CPU"
        echo cpu
        return
    fi
    ((cuda >= 12)) || fail "the NVIDIA driver supports CUDA $cuda, and 12 is needed; update it, or choose the cpu flavor"
    if ((cuda >= 13 && oldest >= 75)); then echo cublas13; else echo cublas12; fi
}

# install_pins PYTHON [pip arguments]. The files list every package, so nothing is resolved.
install_pins() {
    local python=$1
    shift
    if uv --version &>/dev/null; then
        # PyTorch's index also holds old copies of other packages. Every version is exact, so any index may serve it.
        UV_NATIVE_TLS=${UV_NATIVE_TLS:-1} uv pip install --quiet --python "$python" --break-system-packages --no-deps \
            --index-strategy unsafe-best-match "$@"
    else
        "$python" -I -m pip --version &>/dev/null || "$python" -I -m ensurepip >&2 ||
            fail "this Python has no pip; install uv, or your system's python3-venv package"
        "$python" -I -m pip install --quiet --no-deps --no-warn-script-location "$@" >&2
    fi
}

# install_stack PYTHON FLAVOR, for a Python whose prefix lies beside the vox8 package.
install_stack() {
    local python=$1 flavor=$2 pins=$root/requirements-$2.txt index from=()
    index=${VOX8_TORCH_INDEX-$(sed -n 's/^--extra-index-url //p' "$pins")}
    if [[ $index ]] && "$python" -I -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1], timeout=15)' \
        "$index/torch/" 2>/dev/null; then
        from=(--extra-index-url "$index")
    else
        say "${index:+$index is out of reach; }taking torch from the default index"
        # That index's only build of the cpu flavor's torch is the CUDA 13 one, which needs its libraries to start.
        [[ $flavor != cpu ]] || pins=$root/requirements-cublas13.txt
    fi
    say "installing the $flavor packages; the first time, this downloads up to 4 GB"
    install_pins "$python" -r "$root/requirements.txt" -r "$root/requirements-no-deps.txt"
    # shellcheck disable=SC2046  # One word for each pin.
    install_pins "$python" "${from[@]}" $(grep -v '^[#-]' "$pins")
    "$python" -I - "$flavor" <<'PYTHON'
import pathlib, sys, sysconfig
import torch

wanted = sys.argv[1].removeprefix("cublas")
if wanted != "cpu" and (torch.version.cuda or "").partition(".")[0] != wanted:
    sys.exit(f"vox8: the index gave torch {torch.__version__} for CUDA {torch.version.cuda}, not for CUDA {wanted}")
# Relative, so that the folder can move.
pathlib.Path(sysconfig.get_path("purelib"), "vox8.pth").write_text("../../../..\n")
PYTHON
}
