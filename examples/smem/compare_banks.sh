#!/usr/bin/env bash
# compare_banks.sh PATH_TO_MEMLANE_SMEM
# Compares the bank model's passes with Nsight Compute's counter, and fails if any differ.
set -euo pipefail

program=${1:?usage: compare_banks.sh PATH_TO_MEMLANE_SMEM}
metric=l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

"$program" --banks >"$folder/model"
if ! ncu --clock-control none --metrics $metric --csv --print-units base \
  "$program" --banks >"$folder/log"; then
  cat "$folder/log" >&2
  exit 1
fi
# A row for each launch, which ends in the counter's value.
awk -F '","' -v metric=$metric 'index($0, metric) { gsub(/[",]/, "", $NF); print $NF }' \
  "$folder/log" >"$folder/counted"
if (($(wc -l <"$folder/counted") != $(wc -l <"$folder/model"))); then
  cat "$folder/log" >&2
  echo "compare_banks.sh: ncu did not give one count for each pattern" >&2
  exit 1
fi

paste "$folder/counted" "$folder/model" | awk -F '\t' '
  BEGIN { print "  ncu model" }
  { printf "%5s %5s  %s%s\n", $1, $2, $3, ($1 == $2 ? "" : "  DIFFERS"); agreed += $1 == $2 }
  END { print agreed " of " NR " patterns agree"; exit agreed != NR }'
