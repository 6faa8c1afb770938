#!/usr/bin/env bash
# Fuzzes the trace readers with libFuzzer: tests/trace/fuzz.sh [SECONDS]. It needs clang and its
# runtime libraries. The corpus, and any input that fails, are kept in build/fuzz.
set -euo pipefail
cd "$(dirname "$0")/../.."

mkdir -p build/fuzz/corpus
printf '#include "%s"\n' src/trace/{model,read}.cpp src/trace/formats/*.cpp \
  tests/trace/fuzz_target.cpp |
  "${CLANG:-clang++-22}" -x c++ - -std=c++20 -O1 -g -I. -Isrc -D_GLIBCXX_ASSERTIONS \
    -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -o build/fuzz/readers
build/fuzz/readers -max_total_time="${1:-300}" -max_len=8192 -timeout=5 \
  -artifact_prefix=build/fuzz/ build/fuzz/corpus tests/trace/samples
