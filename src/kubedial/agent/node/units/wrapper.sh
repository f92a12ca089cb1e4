# Edits the kubelet's arguments as kubedial's drop-in says, just before the kubelet starts.
#
# The unit's shell sources this file with the unit's own command in "$@", and then runs whatever
# "$@" holds. It does so only if the checksum on the first line is right. No argument is ever
# evaluated. `edit_flags` in flag_edits.py is the model of this script, and wrapper.py puts the
# paths, `switches` and `valued_flags` above these lines.

newline='
'

# Reads the flag at the start of its arguments as Go's pflag does. Sets `name`, which is empty for
# a stray word, `value`, and `width`, the number of words that the flag takes.
read_flag() {
    name='' value='' width=1
    case $1 in
    --=*) return ;;
    --?*) name=${1%%=*} name=${name#--} ;;
    -v | -v=*) name=v ;;
    -v*) name=v && return ;;
    -h | -h=*) name=help ;;
    *) return ;;
    esac
    while [ "$name" != "${name#*_}" ]; do name=${name%%_*}-${name#*_}; done
    case $1 in *=*) value=${1#*=} && return ;; esac
    if [ $# -lt 2 ] || is_among "$switches"; then return; fi
    case $2 in -*) is_among "$valued_flags" || return ;; esac
    value=$2 width=2
}

# The names in a list stand between equals signs, the one character that no name can have.
is_among() {
    case $1 in *"=$name="*) true ;; *) false ;; esac
}

find_config_dir() {
    config_dir=''
    while [ $# -gt 0 ] && [ "$1" != -- ]; do
        read_flag "$@"
        if [ "$name" = config-dir ]; then config_dir=$value; fi
        shift "$width"
    done
}

has_drop_ins() {
    [ -e "$1/$drop_in_name" ] ||
        [ -n "$(command -p find "$1" -name '*.conf' ! -type d 2>/dev/null)" ]
}

# Adds the names of the edited flags to `dropped`, and the flags to set to `added`, one a line.
read_edits() {
    read -r line && read -r line || return
    while IFS= read -r line || [ -n "$line" ]; do
        case $line in
        '# flag remove '*) name=${line#'# flag remove '} line='' ;;
        '# flag set --'*=*) line=${line#'# flag set '} name=${line%%=*} name=${name#--} ;;
        '# flag '*) continue ;;
        *) return ;;
        esac
        case $name in '' | -* | *[!abcdefghijklmnopqrstuvwxyz0123456789-]*) continue ;; esac
        dropped=$dropped$name= added=$added$line$newline
    done
}

# The agent reads these from /proc, to tell other people's flags from our edits.
export_arguments() {
    number=0
    for word; do
        number=$((number + 1))
        export "$variable_prefix$number=$word"
    done
}

program=$1 dropped='=' added=''
shift
find_config_dir "$@"
if [ -z "$config_dir" ] && has_drop_ins "$default_directory"; then
    config_dir=$default_directory dropped='=config-dir=' added=--config-dir=$config_dir$newline
fi

case ${program##*/} in
kubelet*)
    if [ -n "$config_dir" ] && [ -f "$config_dir/$drop_in_name" ]; then
        read_edits <"$config_dir/$drop_in_name"
    fi
    if [ "$dropped" != = ]; then export_arguments "$@"; fi
    # sh has only one list, so each word that stays moves from its front to its end.
    left=$#
    while [ "$left" -gt 0 ] && [ "$1" != -- ]; do
        if [ "$left" -gt 1 ]; then read_flag "$1" "$2"; else read_flag "$1"; fi
        if ! is_among "$dropped"; then
            set -- "$@" "$1"
            if [ "$width" -eq 2 ]; then set -- "$@" "$2"; fi
        fi
        shift "$width"
        left=$((left - width))
    done
    ;;
*)
    # Another program's arguments are not ours to read. It can only pass --config-dir on.
    left=0
    ;;
esac

while [ -n "$added" ]; do
    word=${added%%"$newline"*} added=${added#*"$newline"}
    if [ -n "$word" ]; then set -- "$@" "$word"; fi
done
while [ "$left" -gt 0 ]; do # These are `--` and the words after it.
    set -- "$@" "$1"
    shift
    left=$((left - 1))
done
set -- "$program" "$@"
