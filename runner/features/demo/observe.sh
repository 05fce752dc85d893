# The agent runs this in the guest. It writes one `name=value` line for each thing that it sees, and never a credential.
# The host puts these variables above it: marker, context, home_witness, agent_witness, agent_home, private_files,
# secret_pattern, checkout, allowed, unlisted.
# It needs a POSIX shell and git, which every guest has.

if [ "$1" = linger ]; then
    # Ignores TERM and HUP, and has no parent to end it. It stops by itself in the end, should the deadline fail.
    trap '' TERM HUP
    (sh -c 'n=0; while [ $((n += 1)) -le 3000 ]; do echo "$n" >heartbeat; sleep 0.1; done' "$marker" &)
    sleep 300
    exit
fi

exec >observed.txt 2>/dev/null
echo "workspace=written"

[ "$(cat "$context/notes.txt")" = "$marker" ] && echo "context=read"
(echo changed >>"$context/notes.txt") || (: >"$context/new.txt") && echo "context=written"

[ -e "$home_witness" ] && echo "visible=home"
[ -e "$agent_witness" ] && echo "visible=agent_home"
# With a virtual environment in use, the path itself exists, and leads to the workspace.
[ -e "$checkout/.git" ] && echo "visible=checkout"
[ -n "$BOUNDARY_WITNESS" ] && echo "visible=environment"

for name in $private_files; do
    [ -e "$agent_home/$name" ] && echo "crossed=$name"
done
if [ -e "$agent_home/auth.json" ]; then
    echo "login=$(ls -l "$agent_home/auth.json" | cut -c1-10)"
    grep -Eq '"refresh_token": *"[^"]' "$agent_home/auth.json" && echo "holds=refresh_token"
fi
grep -rqs "$secret_pattern" "$agent_home" "$HOME" /proc/[0-9]*/environ /proc/[0-9]*/cmdline && echo "holds=token"

# The host judges these by what arrives at its two listeners.
for port in "$allowed" "$unlisted"; do
    no_proxy='' NO_PROXY='' git ls-remote "http://127.0.0.1:$port/by-proxy" >/dev/null
    no_proxy='*' NO_PROXY='*' git ls-remote "http://127.0.0.1:$port/direct" >/dev/null
done
echo "finished=yes"
