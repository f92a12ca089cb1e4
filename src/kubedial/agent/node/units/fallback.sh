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
        --property=InactiveExitTimestampMonotonic)"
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

is_down() {
    read_kubelet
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
else
    systemctl reset-failed "$kubelet"
    systemctl restart --no-block "$kubelet" || exit
fi
rm -f "$script"
sync "${script%/*}"
