# Has k0s pass --config-dir to its kubelet, if there are drop-ins and it passes none already.
#
# The unit's shell sources this file with the unit's own command in "$@", and then runs whatever
# "$@" holds. It does so only if the checksum on the first line is right. k0s takes the last
# --kubelet-extra-args, so ours repeats the operator's. wrapper.py puts the paths above these lines.

extra='' previous=''
for word; do
    case $word in
    --) break ;;
    --kubelet-extra-args=*) extra=${word#*=} ;;
    *) if [ "$previous" = --kubelet-extra-args ]; then extra=$word; fi ;;
    esac
    previous=$word
done

case " $extra" in *[[:space:]]--config[-_]dir=*) return ;; esac
[ -n "$(command -p find "$default_directory" -name '*.conf' ! -type d 2>/dev/null)" ] || return 0

# sh has only one list, so each word moves from its front to its end. Ours goes before a `--`.
ours="--kubelet-extra-args=${extra:+$extra }--config-dir=$default_directory"
for word; do
    if [ "$word" = -- ] && [ -n "$ours" ]; then set -- "$@" "$ours" && ours=''; fi
    set -- "$@" "$word"
    shift
done
if [ -n "$ours" ]; then set -- "$@" "$ours"; fi
