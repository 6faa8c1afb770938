#!/usr/bin/env bash
# compare_banks.sh PATH_TO_MEMLANE_SMEM
# Compares the bank model's passes with Nsight Compute's counters, and fails if any differ.
set -euo pipefail

program=${1:?usage: compare_banks.sh PATH_TO_MEMLANE_SMEM}
counter=l1tex__data_pipe_lsu_wavefronts_mem_shared_op
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

"$program" --banks >"$folder/model"
if ! ncu --clock-control none --metrics "${counter}_ld.sum,${counter}_st.sum" \
  --csv --print-units base "$program" --banks >"$folder/log"; then
  cat "$folder/log" >&2
  exit 1
fi
# Two rows for each launch, loads and stores, which end in the counter's value. One of them is zero.
awk -F '","' -v counter=$counter '
  index($0, counter) {
    gsub(/[",]/, "", $NF)
    if (++rows % 2 == 1) loads = $NF; else print loads + $NF
  }
' "$folder/log" >"$folder/counted"
if (($(wc -l <"$folder/counted") != $(wc -l <"$folder/model"))); then
  cat "$folder/log" >&2
  echo "compare_banks.sh: ncu did not give one count for each pattern" >&2
  exit 1
fi

paste "$folder/counted" "$folder/model" | awk -F '\t' '
  BEGIN { print "  ncu model" }
  { printf "%5s %5s  %s%s\n", $1, $2, $3, ($1 == $2 ? "" : "  DIFFERS"); agreed += $1 == $2 }
  END { print agreed " of " NR " patterns agree"; exit agreed != NR }'
