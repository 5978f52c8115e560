#!/bin/bash
# Runs Windows Python with these arguments, on a new Windows that has the drives C: and D:, and this machine as Z:.
set -eu
tools=$PWD/.windows

# All that Wine starts ends with these namespaces. It gets no network, and nothing of this environment.
# With random addresses, Debian's Wine fails to start about one process in 10,000, with "Internal error".
if [ -z "${IS_ISOLATED:-}" ]; then
    top=$(mktemp --directory)
    trap 'rm -rf "$top"' EXIT
    env -i IS_ISOLATED=yes HOME="$top" PATH=/usr/sbin:/usr/bin:/bin LANG=C.UTF-8 \
        unshare --net --pid --fork --mount-proc --kill-child setarch --addr-no-randomize "$0" "$@"
    exit
fi

ip link set lo up
export NO_COLOR=1 WINEDEBUG=-all WINEDLLOVERRIDES='mscoree=;mshtml=;winedbg.exe=' PYTHONPYCACHEPREFIX="Z:$tools/compiled"
mkdir -p ~/.wine ~/second-drive
wineserver --persistent
# Before the pipe exists, which Wine's own services would hold open.
wine winecfg -v win10 >/dev/null 2>&1
ln -s ~/second-drive ~/.wine/dosdevices/d:
wine "$tools/python/python.exe" "$@" </dev/null 2>&1 | cat
exit "${PIPESTATUS[0]}"
