# Runs on the other side of --launcher, with no more than sh, grep, sleep, setsid and /proc. It runs one command,
# and ends all that the command started: when it exits, when Ralph says so, or when Ralph has gone silent.
#
# Ralph writes "beat" to stdin every second, and then "stop". These words go to a file that Ralph reads:
#   began, group N (the command's), alive (after each beat), exit N (it ended by itself), cut (it did not),
#   over (nothing is left)

MOST_SILENT_SECONDS=8

note() { echo "$*" >>"$status_file"; }

# Sets pid, state, parent, group and start. The name in brackets may hold anything.
read_stat() {
    { read -r stat <"$1"; } 2>/dev/null || return
    pid=${stat%% *}
    set -- ${stat##*) }
    state=$1 parent=$2 group=$3 start=${20}
}

# Sets family: what has the marker, or is in the command's group, or descends from either or from the supervisor.
find_family() {
    read_stat /proc/self/stat
    self=$pid
    read_stat "/proc/$supervisor/stat" && [ "$start" != "$supervisor_start" ] && supervisor=none
    marked=$(grep -l -F "$marker=" /proc/[0-9]*/environ 2>/dev/null)
    noted=$(grep '^group ' "$status_file")
    roots=" $supervisor $watchers_group ${noted#group } " family= has_grown=yes
    while [ -n "$has_grown" ]; do
        has_grown=
        for file in /proc/[0-9]*/stat; do
            read_stat "$file" && [ "$state" != Z ] && [ "$pid" != "$self" ] && [ "$pid" != "$supervisor" ] || continue
            case "$family " in *" $pid "*) continue ;; esac
            # The marked ones are listed as /proc/PID/environ.
            case "$roots$family $marked" in
                *" $parent "* | *" $group "* | *"/$pid/"*) family="$family $pid" has_grown=yes ;;
            esac
        done
    done
}

end_family() {
    find_family
    [ -z "$family" ] || kill -TERM $family
    # Two seconds of grace, since signal 0 does nothing.
    for signal in 0 0 0 0 0 0 0 0 KILL KILL KILL KILL KILL KILL KILL KILL; do
        [ -n "$family" ] || return 0
        sleep 0.25 || sleep 1
        find_family
        [ -z "$family" ] || kill -$signal $family
    done
} 2>/dev/null

# A killed client may leave stdin open, so silence counts as "stop".
watch() {
    {
        (while sleep 1 && echo tick; do :; done) &
        while read -r word; do echo "$word"; done
        echo stop
    } | {
        silence=0
        while read -r word && [ "$word" != stop ] && [ $silence -lt $MOST_SILENT_SECONDS ]; do
            if [ "$word" = beat ]; then
                silence=0
                note alive
            else
                silence=$((silence + 1))
            fi
        done
        note cut
        trap '' TERM
        end_family
        note over
    }
}

# Calls run_command, which Ralph has defined, as it has script, status_file and marker.
supervise() {
    read_stat /proc/self/stat || { echo "ralph: /proc is not on the other side" >&2; exit 1; }
    supervisor=$pid supervisor_start=$start
    # A scheduler that ends the job signals every process. The command's exit is then not its own.
    trap 'note cut' HUP INT TERM
    # The watcher is nobody's child, so that it is still there if the scheduler kills the supervisor and its children.
    # It has left this group before the command starts, or it would pass for one of the family.
    watcher='. "$0"; status_file=$1 marker=$2 supervisor=$3 supervisor_start=$4 watchers_group=$$; watch <&3 &'
    exec 3<&0 </dev/null
    $(command -v setsid) sh -c "$watcher" "$script" "$status_file" "$marker" $pid $start >/dev/null 2>&1
    exec 3<&-
    note began
    # The command gets a group of its own, so that its `kill 0` does not pass for the scheduler's.
    (read_stat /proc/self/stat && note group $pid && export "$marker=1" && run_command $(command -v setsid))
    code=$?
    end_family
    note exit $code
    note over
    exit $code
}
