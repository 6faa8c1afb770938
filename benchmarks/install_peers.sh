#!/bin/sh
# Installs PyTorch and RMM into .cache/peers, where the next CMake configure finds them.
# Only their C++ libraries and headers are used, so their dependencies are left out.
set -eu

folder="$(cd "$(dirname "$0")/.." && pwd)/.cache/peers"

if [ "${1:-}" != --force ] && ! nvidia-smi -L >/dev/null 2>&1; then
  echo "No NVIDIA GPU here, so the GPU peers are not installed (--force installs them)."
  exit 0
fi

# The peers are optional: the benchmark names the ones that it lacks, and runs the rest.
install() {
  marker="$folder/$1.installed"
  [ -e "$marker" ] && return
  if "${PYTHON:-python3}" -m pip install --quiet --disable-pip-version-check --no-deps \
    --no-compile --only-binary=:all: --upgrade --target "$folder" "$@"; then
    touch "$marker"
  else
    echo "Could not install $1; the benchmark will run without it." >&2
  fi
}

install torch==2.11.0
install librmm-cu13==26.10.0 rapids-logger==0.3.0
