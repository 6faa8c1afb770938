#!/usr/bin/env bash
# Fuzzes the readers of headers and indices with libFuzzer: tests/safetensors/fuzz.sh [SECONDS]. It
# needs clang and its runtime libraries. The corpus, and any input that fails, are kept in build/fuzz.
set -euo pipefail
cd "$(dirname "$0")/../.."

corpus=build/fuzz/safetensors_corpus
mkdir -p $corpus
echo '{"a":{"dtype":"F32","shape":[2,4],"data_offsets":[0,32]},"__metadata__":{"k":"v"},
"b":{"dtype":"F4","shape":[16],"data_offsets":[32,40]},
"c":{"dtype":"I8","shape":[0],"data_offsets":[40,40]}}' >$corpus/header
echo '{"metadata":{"n":1},"weight_map":{"a":"./one","b":"in/two","c":"one"}}' >$corpus/index

printf '#include "%s"\n' src/base/*.cpp src/memory/element_type.cpp \
  src/safetensors/{dtypes,header,header_encoding,index,json,wording}.cpp \
  tests/safetensors/fuzz_target.cpp |
  "${CLANG:-clang++-22}" -x c++ - -std=c++20 -O1 -g -I. -Iinclude -Isrc -Itests \
    -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -o build/fuzz/safetensors
MEMLANE_COPY_THREADS=1 build/fuzz/safetensors -max_total_time="${1:-300}" -max_len=1024 -timeout=5 \
  -artifact_prefix=build/fuzz/ $corpus
