#!/usr/bin/env bash
# Usage: check.sh MODEL.pml                         Spin must search all of the model, and find no fault.
#        check.sh MODEL.pml FENCE VARIABLE          Without that fence, the assertion on that variable must fail.
set -euo pipefail
model=$(readlink -f "$1") fence=${2:-} variable=${3:-}
command -v spin >/dev/null || { echo "spin is not installed; ./dev test installs it" >&2 && exit 1; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

spin ${fence:+"-DWITHOUT=$fence"} -a "$model"
# A fault is found so soon that optimising the verifier would take longer than it saves.
cc -w -O1 ${fence:+-O0} -DSAFETY -DNOFAIR -o pan pan.c
./pan -n -w21 | tee report
if [[ -z $fence ]]; then
    grep -q 'errors: 0$' report && ! grep -qE 'depth too small|not completed' report
else
    grep -qE "assertion violated \(+$variable" report
fi
