# A guest's filter for Git LFS files, which needs no git-lfs: lfs_filter.sh STORE clean|smudge
# It converts only content that the user has. Anything else passes as it is, so that saving finds it in the commits.

input=$(mktemp "$0.XXXXXX") || exit
trap 'rm -f "$input"' EXIT
cat > "$input" || exit

oid=
if [ "$2" = clean ]; then
    oid=$(sha256sum < "$input" | cut -c 1-64)
elif [ "$(head -c 41 "$input" | tr -d '\0')" = 'version https://git-lfs.github.com/spec/v' ]; then
    oid=$(head -c 200 "$input" | sed -n 's/^oid sha256:\([0-9a-f]\{64\}\)$/\1/p')
fi
content=$1/$(printf %s "$oid" | sed 's|^\(..\)\(..\)|\1/\2/&|')

if [ ! -f "$content" ] || [ ! -r "$content" ] || [ ! -s "$input" ]; then
    cat "$input"
elif [ "$2" = clean ]; then
    printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n' "$oid" "$(wc -c < "$input")"
else
    cat "$content"
fi
