#!/usr/bin/env bash
# Lists the project's files that have one of the given extensions, one on each line.
set -euo pipefail
cd "$(dirname "$0")/.."

for extension in "$@"; do
  find . \( -name '.?*' -o -path ./build \) -prune -o -type f -name "*.$extension" -printf '%P\n'
done | sort
