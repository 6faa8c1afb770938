#!/usr/bin/env bash
# lint.sh check           checks the formatting and runs the linters, as `make lint` does
# lint.sh format          reformats the code
# lint.sh tidy FILE...    runs clang-tidy on some files
#
# clang-tidy reads the compile commands that `cmake --preset lint` writes.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly database=build/lint
mapfile -t cpp_files < <(scripts/sources.sh hpp cpp cuh cu)
mapfile -t python_files < <(scripts/sources.sh py)

# What this configuration compiles, and what needs no more than it does: clang-tidy borrows a
# neighbour's flags for those. That leaves out only the modules for the optional peers.
tidy_files() {
  local file
  for file in $(scripts/sources.sh cpp); do
    if [[ $file == */no_cuda/* || $file == tests/package/* ]] ||
      grep -qF "/$file\"" "$database/compile_commands.json"; then
      echo "$file"
    fi
  done
}

# Prints a file's findings in one piece, so that parallel jobs do not mix them.
tidy_one() {
  local options=(--quiet -p "$1") output
  # The static analyzer takes minutes over test macros, so it is kept for the library.
  [[ $2 == src/* ]] || options+=('--checks=-clang-analyzer-*')
  output=$(clang-tidy-14 "${options[@]}" "$2" 2>&1) && return
  grep -v ' generated\.$' <<<"$output"
  return 1
}
export -f tidy_one

tidy() {
  echo "clang-tidy: $# files"
  printf '%s\0' "$@" | xargs -0 -n 1 -P "${JOBS:-$(nproc)}" bash -c 'tidy_one "$@"' _ "$database"
}

check_python() {
  .venv/bin/ruff format --check "${python_files[@]}"
  .venv/bin/ruff check "${python_files[@]}"
  local typed
  mapfile -t typed < <(printf '%s\n' "${python_files[@]}" | grep -Ev '(^|/)(tests/|test_)')
  ((${#typed[@]} == 0)) || .venv/bin/mypy --strict --cache-dir .cache/mypy "${typed[@]}"
}

case ${1:-} in
  check)
    echo "clang-format: ${#cpp_files[@]} files"
    clang-format-14 --dry-run --Werror "${cpp_files[@]}"
    ((${#python_files[@]} == 0)) || check_python
    [[ -f $database/compile_commands.json ]] || cmake --preset lint
    mapfile -t files < <(tidy_files)
    tidy "${files[@]}"
    ;;
  format)
    clang-format-14 -i "${cpp_files[@]}"
    ((${#python_files[@]} == 0)) || .venv/bin/ruff format "${python_files[@]}"
    ;;
  tidy)
    tidy "${@:2}"
    ;;
  *)
    echo "usage: $0 check | format | tidy FILE..." >&2
    exit 2
    ;;
esac
