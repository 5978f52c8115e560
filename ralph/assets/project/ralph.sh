#!/bin/sh
# Works the prd.json beside this script.
# Usage: ralph.sh [N] [options of `ralph run`]    N: at most this many iterations (10)
set -eu

case $0 in */*) here=${0%/*} ;; *) here=. ;; esac
here=$(CDPATH='' cd -- "$here" && pwd)
iterations=10
case ${1:-} in
    '' | *[!0-9]*) ;;
    *) iterations=$1; shift ;;
esac
set -- run "$here/prd.json" --workspace "$here/../.." --max-iterations "$iterations" "$@"

python=$(command -v python3 || command -v python || true)
if [ -n "$python" ] && [ -f "$here/ralph/__main__.py" ]; then
    exec "$python" "$here/ralph" "$@"
elif command -v ralph >/dev/null; then
    exec ralph "$@"
elif [ -n "$python" ] && "$python" -c 'import ralph.cli.main' 2>/dev/null; then
    exec "$python" -m ralph "$@"
fi
echo "ralph.sh: Ralph is not installed. Install it as its README says, or commit a copy with: ralph init --vendor" >&2
exit 2
