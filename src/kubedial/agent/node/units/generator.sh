# A systemd generator: at every boot and reload, it repeats the unit's own ExecStart= behind the
# wrapper, in a drop-in that sorts last. So it never hides an edit that systemd has read.
#
# It copies the command as text, and systemd does all quoting and expansion. If it cannot be sure
# what systemd makes of the unit, it writes nothing, and the unit runs as its owner wrote it.
# Without the directory that systemd passes, it prints the drop-in.
#
# wrapper.py puts `unit`, `unit_paths`, `launch` and `wrapper_name` above these lines.

export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
newline='
'
carriage_return=$(printf '\r') byte_order_mark=$(printf '\357\273\277')

# systemd would log any other exit status as a failure, even on a machine without a kubelet.
give_up() {
    printf 'kubedial leaves %s as it is: %s\n' "$unit" "$1" >&2
    exit 0
}

# Sets `found` to the file that systemd takes for this name: the first one in its search path.
find_file() {
    for path in $unit_paths; do
        found=$path/$1
        if [ -e "$found" ] || [ -L "$found" ]; then return; fi
    done
    return 1
}

trim() {
    trimmed=${1#"${1%%[![:space:]]*}"}
    trimmed=${trimmed%"${trimmed##*[![:space:]]}"}
}

# A backslash escapes the next one, so only an odd number of them continues a line.
is_continued() {
    backslashes=${1##*[!\\]}
    [ $((${#backslashes} % 2)) -eq 1 ]
}

read_file() {
    file=$1 section='' joined='' after_continued_comment=''
    if [ ! -r "$file" ] || [ -d "$file" ]; then give_up "$file cannot be read"; fi
    while IFS= read -r line || [ -n "$line" ]; do
        line=${line%"$carriage_return"} line=${line#"$byte_order_mark"}
        case $line in *"$carriage_return"*) give_up "$file has a stray carriage return" ;; esac
        trim "$line"
        case $trimmed in
        [\#\;]*)
            after_continued_comment=''
            if is_continued "$line"; then after_continued_comment=yes; fi
            continue
            ;;
        ExecStart[\ =]* | \[*) # systemd 239 takes this line for more of the comment.
            [ -z "$after_continued_comment" ] || give_up "a comment in $file ends in a backslash"
            ;;
        esac
        after_continued_comment=''
        if is_continued "$line"; then
            joined="$joined${line%?} "
        else
            read_line "$joined$line"
            joined=''
        fi
    done <"$file"
    read_line "$joined"
}

read_line() {
    trim "$1"
    case $trimmed in
    \[*) section=$trimmed && return ;;
    .include*) give_up "$file includes another file" ;;
    *=*) [ "$section" = '[Service]' ] || return ;;
    *) return ;;
    esac
    key=${trimmed%%=*}
    trim "${trimmed#*=}" && value=$trimmed
    trim "$key" && key=$trimmed
    case $key in
    ExecStart)
        [ -z "$is_shared" ] || give_up "$file sets ExecStart= for several units"
        command=$value
        if [ -n "$value" ]; then commands=$((commands + 1)); else commands=0; fi
        ;;
    SyslogIdentifier) identifier=$value ;;
    RootDirectory | RootImage | TemporaryFileSystem | NoExecPaths | ExecSearchPath | \
        SELinuxContext | AppArmorProfile | SmackProcessLabel)
        [ -z "$value" ] || give_up "$file sets $key=, so a shell might not run the kubelet"
        ;;
    esac
}

# Succeeds if systemd also gives our unit the drop-ins that are meant for this other name.
shares_drop_ins() {
    case $1 in
    service) return ;;
    *-.service) case $unit in "${1%.service}"*) return ;; esac ;;
    esac
    find_file "$1" && [ "$found" -ef "$fragment" ]
}

find_file "$unit" || exit 0
fragment=$found
[ -s "$fragment" ] || give_up "$fragment is masked, or cannot be read"
command='' commands=0 identifier='' is_shared='' names='' last=''
read_file "$fragment"

for path in $unit_paths; do
    for directory in "$path"/service.d "$path"/*.service.d; do
        name=${directory##*/}
        is_shared=''
        if [ "$name" != "$unit.d" ]; then
            shares_drop_ins "${name%.d}" || continue
            is_shared=yes
        fi
        for each in "$directory"/*.conf; do
            [ -e "$each" ] || [ -L "$each" ] || continue
            case $each in
            */zz-kubedial.conf | */generator/*kubedial.conf) ;; # The first release's, and our own.
            *"$newline"*) give_up "a file in $directory has a line break in its name" ;;
            */"$unit.d"/*) names=$names${each##*/}$newline ;;
            *) read_file "$each" ;; # Releases of systemd rank these differently.
            esac
        done
    done
done

is_shared=''
names=$(printf %s "$names" | sort -u) || give_up "sort has failed"
while [ -n "$names" ]; do
    last=${names%%"$newline"*}
    names=${names#"$last"} names=${names#"$newline"}
    find_file "$unit.d/$last" && read_file "$found"
done
[ "$commands" -eq 1 ] || give_up "it has $commands ExecStart= lines in effect, not one"
if is_continued "$command"; then give_up "its ExecStart= has a space after a backslash"; fi

# Prefixes say how to run the process, so they move to the shell, which becomes that process.
prefixes=${command%%[!-+:@!]*}
command=${command#"$prefixes"}
case $command in
\"*) program=${command#?} program=${program%%\"*} ;;
\'*) program=${command#?} program=${program%%\'*} ;;
*) program=${command%%[[:space:]]*} ;;
esac
case $prefixes in *@*) # The second word is the process's name, which sh cannot set.
    trim "${command#"$program"}"
    process_name=${trimmed%%[[:space:]]*}
    [ "${process_name##*/}" = "${program##*/}" ] || give_up "its ExecStart= renames the process"
    command=$program${trimmed#"$process_name"} prefixes=${prefixes%%@*}${prefixes#*@}
    ;;
esac
case $program in
*[\$\\\"\']*) give_up "the program in its ExecStart= has special characters" ;;
/*) ;;
'' | [!A-Za-z]* | */*) give_up "its ExecStart= does not start with a path" ;;
*) # systemd looks for a bare name in fixed directories, and not in the unit's PATH.
    search="program=\$(PATH=$PATH; command -v \"\$1\")"
    launch="$search; shift; set -- \"\$program\" \"\$@\"; $launch"
    ;;
esac

name=zzz-kubedial.conf
if [ "$(printf '%s\n' "$last" "$name" | sort | tail -n 1)" != "$name" ]; then
    name=$last.kubedial.conf
fi
drop_in="# Generated by kubedial at each boot and reload, from the unit's own ExecStart=.
[Service]
ExecStart=
ExecStart=$prefixes/bin/sh -c '$launch' $wrapper_name $command"
# The journal would otherwise call the kubelet "sh".
[ -n "$identifier" ] || drop_in=$drop_in${newline}SyslogIdentifier=${program##*/}

if [ $# -eq 0 ]; then
    printf '%s\n' "# $name" "$drop_in"
else
    mkdir -p "$1/$unit.d" && cd "$1/$unit.d" && printf '%s\n' "$drop_in" >.new && mv .new "$name"
fi
