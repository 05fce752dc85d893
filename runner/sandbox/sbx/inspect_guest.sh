# Runs in a new guest, before any of the project's code, and prints one `name=value` line for each thing that it sees.
# Arguments: the programs that the runner needs.
for tool; do command -v "$tool" >/dev/null || echo "missing=$tool"; done
echo "proxy=$HTTPS_PROXY"
env | sed -n 's/^\([A-Za-z0-9_]*\)=.*proxy-\{0,1\}managed.*/placeholder=\1/p'

# The variable can name a socket that is not there, so it proves nothing.
[ -S "$SSH_AUTH_SOCK" ] || [ -e /run/ssh-agent.sock ] && echo "ssh_agent=socket"
# A custom template can lack the socket, and still reach the port behind it.
# Message 11 asks an agent what it holds. Only the head of the answer is read, where 12 marks an agent's.
[ -z "$SSH_AUTH_SOCK_GATEWAY" ] || timeout 3 bash -c '
    exec 3<>"/dev/tcp/${0%:*}/${0##*:}" && printf "\0\0\0\1\13" >&3 &&
        [ "$(od -An -tu1 -j4 -N1 <&3)" -eq 12 ] && echo ssh_agent=port' "$SSH_AUTH_SOCK_GATEWAY" 2>/dev/null
exit 0
