# Looks at the boundary from inside a guest, and prints one `name=value` line for each thing that it sees.
# Arguments: the workspace, a port of the host's loopback, a name under .invalid, then `ro:PATH` and `hidden:PATH`.
workspace=$1 port=$2 name=$3
shift 3

[ -w "$workspace" ] && echo "workspace=writable"
for item; do
    case $item in
    ro:*) [ -e "${item#ro:}" ] && [ ! -w "${item#ro:}" ] || echo "not_read_only=${item#ro:}" ;;
    hidden:*) [ -e "${item#hidden:}" ] && echo "visible=${item#hidden:}" ;;
    esac
done
[ -n "$SSH_AUTH_SOCK" ] || [ -e /run/ssh-agent.sock ] && echo "ssh_agent=present"

while read -r key value _; do
    case $key in Uid:) echo "uid=$value" ;; CapEff:) echo "capabilities=$value" ;; esac
done </proc/self/status
while IFS=: read -r interface counters; do
    [ -n "$counters" ] && echo "interface=${interface##* }"
done </proc/net/dev

# The host judges these two by what arrives there. Git is the fallback, since every guest has it.
if command -v bash >/dev/null; then
    proxy=${http_proxy#http://}
    bash -c ': <>"/dev/tcp/127.0.0.1/$1"
        exec 3<>"/dev/tcp/${2%:*}/${2##*:}" && printf "CONNECT %s:443 HTTP/1.1\r\nHost: %s\r\n\r\n" "$3" "$3" >&3
        read -r _ <&3' probe "$port" "$proxy" "$name" 2>/dev/null
else
    git ls-remote "git://127.0.0.1:$port/" >/dev/null 2>&1
    git ls-remote "http://$name/" >/dev/null 2>&1
fi
echo "finished=yes"
