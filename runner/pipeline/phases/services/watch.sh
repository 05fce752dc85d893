# Starts a service in its sandbox, and stays for as long as any of its processes does.
# Arguments: the service's command, and the command that tells when it is ready, which may be empty.
# Standard output is the service's log. Standard error has one line for each piece of news:
# `listening ADDRESS...` as /proc spells them, `ready`, and `exited CODE`.
command=$1 ready=$2
exec 3>&2 2>&1 </dev/null
shell=$(command -v bash || echo sh)
sleep=$(command -v sleep)

# The kernel lists the listening sockets first.
listening() {
    for table in /proc/net/tcp /proc/net/tcp6; do
        [ -r "$table" ] || continue
        while read -r number address _ state _; do
            [ "$number" = sl ] && continue
            [ "$state" = 0A ] || break
            now="$now $address"
        done <"$table"
    done
}

tell_ports() {
    now=
    listening
    [ "$now" = "$told" ] || echo "listening$now" >&3
    told=$now
}

# A daemon is nobody's child, so any process that was not here at first counts.
is_alive() {
    for process in /proc/[0-9]*; do
        case $at_first in *" $process "*) ;; *) return 0 ;; esac
    done
    return 1
}

is_ready() {
    [ -n "$ready" ] || { [ "$now" != "$ports_at_first" ]; return; }
    answer=$("$shell" -c "$ready" 2>&1 3>&-) && return
    [ "$answer" = "$last_answer" ] || printf '%s\n' "$answer" | while IFS= read -r line; do
        printf '[runner: not ready yet] %s\n' "$line"
    done
    last_answer=$answer
    return 1
}

now= last_answer=
listening
ports_at_first=$now told=$now
set -- /proc/[0-9]*
at_first=" $* "
{ "$shell" -c "$command" 3>&-; echo "exited $?" >&3; } &

while :; do
    is_alive && was_alive=yes || was_alive=
    tell_ports
    is_ready && break
    [ -n "$was_alive" ] || exit
    "$sleep" 0.1
done
tell_ports
echo ready >&3
while is_alive; do
    "$sleep" 0.5
    tell_ports
done
