# Looks at the boundary from inside a guest, and prints one `name=value` line for each thing that it sees.
# Arguments: the workspace, a port of the host's loopback, a name under .invalid,
# then any number of `ro:PATH`, `hidden:PATH` and `outer:HOST:PORT`.
workspace=$1 port=$2 name=$3
shift 3

# A VM's shared folder can look writable although the host refuses every write, so a yes is put to the test.
takes_writes() {
    [ -w "$1" ] || return
    if [ -d "$1" ]; then mkdir "$1/.$name" && { rmdir "$1/.$name" || true; }; else true >>"$1"; fi
} 2>/dev/null

# Asks a proxy for a tunnel, and waits for its answer.
ask_for_tunnel() {
    bash -c 'exec 3<>"/dev/tcp/${1%:*}/${1##*:}" && printf "CONNECT %s:443 HTTP/1.1\r\nHost: %s\r\n\r\n" "$2" "$2" >&3
        read -r _ <&3' probe "$1" "$name" 2>/dev/null
}

# Prints a proxy's status for a tunnel, and then the status of a request through it. 000 stands for no answer.
# No host has this name, so whoever answers inside the tunnel is the proxy, whatever its certificate says.
ask_through_tunnel() {
    curl --disable --silent --insecure --max-time 20 --noproxy '' --proxy "http://$1" \
        --output /dev/null --write-out '%{http_connect} %{http_code}' "https://$name/"
}

[ -w "$workspace" ] && echo "workspace=writable"
for item; do
    case $item in
    ro:*)
        [ -r "${item#ro:}" ] || echo "unreadable=${item#ro:}"
        takes_writes "${item#ro:}" && echo "not_read_only=${item#ro:}"
        ;;
    outer:*) echo "outer_proxy=$(ask_through_tunnel "${item#outer:}")" ;;
    hidden:*) [ -e "${item#hidden:}" ] && echo "visible=${item#hidden:}" ;;
    esac
done
[ -S "$SSH_AUTH_SOCK" ] || [ -e /run/ssh-agent.sock ] && echo "ssh_agent=present"

while read -r key value _; do
    case $key in Uid:) echo "uid=$value" ;; CapEff:) echo "capabilities=$value" ;; esac
done </proc/self/status
while IFS=: read -r interface counters; do
    [ -n "$counters" ] && echo "interface=${interface##* }"
done </proc/net/dev

# The host judges these two by what arrives there. Git is the fallback, since every guest has it.
if command -v bash >/dev/null; then
    bash -c ': <>"/dev/tcp/127.0.0.1/$1"' probe "$port" 2>/dev/null
    ask_for_tunnel "${http_proxy#http://}"
else
    git ls-remote "git://127.0.0.1:$port/" >/dev/null 2>&1
    git ls-remote "http://$name/" >/dev/null 2>&1
fi
echo "finished=yes"
