#!/usr/bin/env bash
# Looks up 1, 10, 100 ... scattered keys in a billing history, to show that cost has no cliff.
#
#     bench/key_sweep.sh TAMIS [ROWS] [FLAG...]
#
# Each figure is from the fastest of three runs. Exits 1 if ten times the keys cost over twelve
# times the bytes or the time.
set -euo pipefail
tamis=$1 rows=${2:-20000000}
flags=("${@:3}")

TMPDIR=$(mktemp -d) && export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
"$tamis" demo --rows "$rows" >/dev/null
warehouse=("$TMPDIR"/tamis-demo-*)
run() { "$tamis" -w "${warehouse[0]}" "${flags[@]}" "$@"; }

printf '%10s %6s %8s %12s %12s\n' keys kind ms 'bytes read' 'filter bytes'
for ((keys = 1; keys <= rows; keys *= 10)); do
  # The plain table is in no order of ids, so its first rows are scattered over the history.
  run -e "INSERT OVERWRITE TABLE small_index_table PARTITION (dt = 'sweep')
          SELECT id FROM plain_his_table LIMIT $keys"
  rm -f "$TMPDIR/log"
  for _ in 1 2 3; do
    run --format arrow --job-log "$TMPDIR/log" >/dev/null -e "
      SELECT /*+ dynamicfilter(t1, t2) */ t2.* FROM small_index_table t1
      JOIN large_his_table t2 ON t1.id = t2.id WHERE t1.dt = 'sweep'"
  done
  sed -E 's/.*"wall_ms":([0-9]+),"cpu_ms":[0-9]+,"rows":([0-9]+),.*"table":"large_his_table".*"bytes":\{"read":([0-9]+).*"kind":"([a-z]+)".*"bytes":([0-9]+),"applied".*/\2 \4 \1 \3 \5/' \
    "$TMPDIR/log" | sort -n -k3 | sed -n 1p
done | awk '
  { printf "%10d %6s %8d %12.0f %12.0f\n", $1, $2, $3, $4, $5 }
  $1 != 10 ^ (NR - 1) { print "each key should have found one row"; failed = 1 }
  NR > 1 && ($3 > 12 * ms || $4 > 12 * bytes) { print "that is a cliff"; failed = 1 }
  { ms = $3; bytes = $4 }
  END { exit failed }'
