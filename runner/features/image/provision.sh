# Turns a base image into a development image. It runs as root during the build. Arguments: more packages.
set -eu

if command -v apt-get >/dev/null; then
    export DEBIAN_FRONTEND=noninteractive
    install="apt-get install -y --no-install-recommends"
    python="python3 python3-venv python3-pip python3-dev" compiler="build-essential" tools="procps"
    apt-get update
elif command -v apk >/dev/null; then
    install="apk add --no-cache"
    python="python3 py3-pip python3-dev" compiler="build-base" tools="coreutils procps"
elif manager=$(command -v dnf || command -v microdnf); then
    install="$manager install -y"
    python="python3 python3-pip python3-devel" compiler="gcc gcc-c++ make" tools="findutils procps-ng"
else
    echo "The base image has none of apt-get, apk and dnf. Choose another --from, or give --file." >&2
    exit 1
fi

# A language's own image keeps its version of that language.
for need in "bash:bash" "git:git" "perl:perl" "curl:curl" "python3:$python" "node:nodejs npm" "cc:$compiler"; do
    command -v "${need%%:*}" >/dev/null || tools="$tools ${need#*:}"
done
# shellcheck disable=SC2086
$install ca-certificates $tools "$@"
rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/cache/dnf

find / -xdev -type f -perm /6000 -exec chmod a-s {} +
grep -q '^[^:]*:[^:]*:1000:' /etc/passwd || echo 'guest:x:1000:1000::/home/guest:/bin/bash' >>/etc/passwd
grep -q '^[^:]*:[^:]*:1000:' /etc/group || echo 'guest:x:1000:' >>/etc/group
mkdir -p /home/guest /workspace
chown 1000:1000 /home/guest /workspace
