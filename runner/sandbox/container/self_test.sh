# Runs in a throwaway container, and prints one `name=value` line for each thing that a run depends on.
for tool in git perl bash; do echo "$tool=$(command -v $tool)"; done
set -- /lib/ld-musl-* && [ -e "$1" ] && ! getconf GNU_LIBC_VERSION >/dev/null 2>&1 && echo libc=musl
timeout -k 1 9.5 sh -c 'echo timeout=works'
command -v unshare >/dev/null && ! unshare -U true 2>/dev/null && echo namespaces=denied
for file in "$SSL_CERT_FILE" /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem; do
    [ -s "$file" ] && echo "certificates=$file"
done
read -r token </sandbox/self-test/token && echo "$token" >/sandbox/self-test/answer
while read -r key value _; do
    case $key in Seccomp: | NoNewPrivs: | CapBnd:) echo "${key%:}=$value" ;; esac
done </proc/self/status
for file in passwd group; do
    while IFS= read -r line; do printf '%s=%s\n' $file "$line"; done </etc/$file
done
cd /sys/fs/cgroup && for file in memory.max pids.max cpu.max memory/memory.limit_in_bytes pids/pids.max cpu/cpu.cfs_quota_us; do
    [ -r $file ] && read -r value _ <$file && echo "$file=$value"
done
exit 0
