#!/usr/bin/env bash
# check_install.sh [--optimized]
#
# Installs the working tree with pip, into new environments outside it, and uses what arrives:
#   - from a git URL, with the machine's CUDA toolkit if it has one;
#   - from the sdist, by way of a wheel, with every toolkit hidden.
# Unless asked, it compiles without optimization, which is several times quicker.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
python=$source/.venv/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1

settings=(-Ccmake.build-type=None -Ccmake.define.MEMLANE_UNITY_BUILD=ON)
case ${1:-} in
  "") ;;
  --optimized) settings=() ;;
  *) echo "usage: $0 [--optimized]" >&2; exit 2 ;;
esac

# Shows a command's output only if it fails, and leaves it in `log`.
quietly() {
  "$@" >log 2>&1 && return
  cat log
  echo "install check failed: $*" >&2
  return 1
}

# install_and_use NAME ARGUMENT... passes the arguments to `pip install`.
install_and_use() {
  local environment=$scratch/$1
  "$python" -m venv --without-pip "$environment"
  quietly "$python" -m pip --python "$environment" install --no-compile "${@:2}"
  quietly cmake -S "$source/tests/package/extension" -B "$1-extension" -G Ninja \
    -DPython_EXECUTABLE="$environment/bin/python"
  quietly cmake --build "$1-extension"
  PYTHONPATH=$1-extension "$environment/bin/python" "$source/tests/package/check_installed.py"
  echo "install check passed: $1"
}

# PATH without the folders that hold nvcc. The system's own stay, for the compiler's sake.
path_without_nvcc() {
  local folder folders kept=""
  IFS=: read -ra folders <<<"$PATH"
  for folder in "${folders[@]}"; do
    [[ -x $folder/nvcc ]] || kept+=$folder:
  done
  echo "$kept/usr/bin:/bin"
}

# A repository of its own holds changes that are not committed yet, too.
git init --quiet --bare memlane.git
in_repository=(git --git-dir="$scratch/memlane.git" --work-tree="$source" -C "$source")
"${in_repository[@]}" add --all
"${in_repository[@]}" -c user.name=memlane -c user.email= -c commit.gpgsign=false \
  commit --quiet --no-verify --message "The working tree"
install_and_use git "${settings[@]}" "git+file://$scratch/memlane.git"

quietly "$python" -m build --sdist --no-isolation --skip-dependency-check --outdir dist "$source"
quietly env -u CUDA_HOME -u CUDA_PATH -u CUDACXX -u LIBRARY_PATH PATH="$(path_without_nvcc)" \
  CUDAToolkit_ROOT="$scratch/nowhere" \
  "$python" -m pip wheel --verbose --no-deps --wheel-dir dist "${settings[@]}" dist/*.tar.gz
if ! grep -q 'building for the CPU and CUDA .*/nvidia/cu13' log; then
  cat log
  echo "install check failed: the build did not use NVIDIA's packages" >&2
  exit 1
fi
install_and_use sdist-and-wheel dist/*.whl
