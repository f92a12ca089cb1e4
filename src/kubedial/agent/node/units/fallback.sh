# Waits while someone watches the kubelet's restart. If nobody does, undoes the change.
#
# It must work when kubedial does not, so it uses only sh, coreutils and systemctl. fallback.py puts
# the paths, `restore_limits` and `restore_files` above these lines. Time is counted in passes of the
# loop, so that neither a step of the clock nor a suspended machine sets it off.

# Longer than the agent's watchdog, so that an agent which hangs is first replaced.
timeout=90
timeout_while_down=45
# An agent that is killed again and again never gets to a verdict, so the heartbeats of a
# process count only once it is this old.
warm_up=15

read_kubelet() {
    eval "$(systemctl show "$kubelet" --property=ActiveState,SubState,Result,Restart,Job \
        --property=ExecMainExitTimestampMonotonic,ActiveExitTimestampMonotonic \
        --property=InactiveExitTimestampMonotonic,MainPID)"
}

# The same test as `_has_failed_by_itself` in kubelet_service.py, which gives the reasons.
failed_by_itself() {
    [ "$ActiveState" = failed ] || return
    [ "$Result" = start-limit-hit ] && return
    exited=$ExecMainExitTimestampMonotonic
    left_active=$ActiveExitTimestampMonotonic
    left_inactive=$InactiveExitTimestampMonotonic
    case $Restart in
    always | on-failure) ;;
    *) [ "$left_active" -lt "$left_inactive" ] && return ;;
    esac
    if [ "$exited" -eq 0 ]; then
        [ "$Result" = exit-code ] || [ "$Result" = resources ]
    else
        [ "$exited" -le "$left_active" ] || [ "$exited" -le "$left_inactive" ]
    fi
}

# Sets `name` and `parent`, and fails for a process that has ended.
read_process() {
    { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return
    name=${stat#*(} name=${name%)*} stat=${stat##*) }
    [ "${stat%% *}" != Z ] && stat=${stat#* } && parent=${stat%% *}
}

# Sets `child` to the kubelet of RKE2 or k0s, by the rule of `find_descendants` in processes.py.
find_child() {
    for process in /proc/[0-9]*; do
        child=${process#/proc/}
        read_process "$child" && [ "${name#kubelet}" != "$name" ] || continue
        [ "$parent" = "$MainPID" ] && return
        read_process "$parent" && [ "${name#containerd}" = "$name" ] || continue
        [ "$parent" = "$MainPID" ] && return
    done
    child=0
    false
}

has_supervisor() {
    [ "$launcher" = rke2 ] || [ "$launcher" = k0s ] && [ "$MainPID" != 0 ]
}

# k0s gets --config-dir from our wrapper, and only if there is a drop-in when k0s itself starts.
next_child_reads_drop_ins() {
    [ "$launcher" != k0s ] && return
    case $(tr '\0' ' ' <"/proc/$MainPID/cmdline") in *--config[-_]dir=*) true ;; *) false ;; esac
}

# The supervisor starts the next one by itself, and so keeps containerd and the control plane up.
restart_child() {
    read -r uptime _ </proc/uptime
    find_child
    echo "$uptime $child" >"$restart_record"
    stopping=$child seconds=0
    [ "$stopping" != 0 ] && kill "$stopping" || return 0
    while sleep 1 && find_child && [ "$child" = "$stopping" ]; do
        [ $((seconds += 1)) -ge 20 ] && kill -KILL "$stopping" && return
    done
}

is_down() {
    read_kubelet
    if has_supervisor; then
        ! find_child
        return
    fi
    [ "$SubState" = auto-restart ] || failed_by_itself
}

is_stopped() {
    read_kubelet
    case $ActiveState in
    inactive) true ;;
    deactivating) [ -n "$Job" ] ;;
    failed) ! failed_by_itself ;;
    *) false ;;
    esac
}

is_due() {
    [ -e "$ran" ] && return # An undo that was cut short.
    [ "$unwatched" -ge "$timeout" ] && [ ! -e "$only_if_down" ] && return
    [ "$unwatched" -ge "$timeout_while_down" ] && is_down
}

unwatched=0 watcher='' watcher_age=0
until [ ! -e "$paused" ] && is_due; do
    sleep 1
    [ -e "$script" ] || exit 0
    unwatched=$((unwatched + 1)) watcher_age=$((watcher_age + 1))
    [ -e "$paused" ] && unwatched=0
    if [ -s "$heartbeat" ] && read -r process <"$heartbeat"; then
        rm -f "$heartbeat"
        [ "$process" = "$watcher" ] || watcher=$process watcher_age=0
        [ "$watcher_age" -ge "$warm_up" ] && unwatched=0
    fi
done

echo "kubedial is not watching the kubelet's new configuration, so the previous one is restored"
[ -e "$ran" ] || ln "$script" "$ran" # A link needs no free space.
sync "${ran%/*}"
restore_limits
restore_files || exit
if is_stopped; then
    echo "the kubelet is stopped, and is not started"
elif has_supervisor && next_child_reads_drop_ins; then
    restart_child
else
    systemctl reset-failed "$kubelet"
    systemctl restart --no-block "$kubelet" || exit
fi
rm -f "$script"
sync "${script%/*}"
