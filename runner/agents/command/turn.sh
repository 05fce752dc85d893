# One turn of the user's command, $1, in the guest. The prompt comes on standard input.
# All that the command prints goes to standard error, so standard output holds only this script's JSON Lines.
# $2 is the most of a handoff that is read, in bytes. $3 is the line that announces the command.

# The trap runs once the command has ended. So it has time to stop, and its exit with 0 at the deadline claims nothing.
trap 'exit 143' TERM

cat >"$RUNNER_PROMPT_FILE" && rm -rf "$RUNNER_HANDOFF_FILE" || exit
printf '%s\n' "$3"
# People write these for bash, as they do set-up and checks.
"$(command -v bash || echo /bin/sh)" -c "$1" <"$RUNNER_PROMPT_FILE" >&2 || exit

refuse() {
    echo "{\"type\": \"handoff.refused\", \"cause\": \"$1\"}"
    exit 0
}

export LC_ALL=C
file=$RUNNER_HANDOFF_FILE
if [ -L "$file" ]; then
    refuse link
elif [ -e "$file" ]; then
    [ -f "$file" ] && [ -r "$file" ] || refuse unreadable
    [ $(($(head -c $(($2 + 1)) "$file" | wc -c))) -le "$2" ] || refuse too_large
    grep -q '[^[:space:]]' "$file" || refuse empty
    # As a JSON string, and not encoded further, so that redaction can still read it.
    text=$(head -c "$2" "$file" | tr '\000-\011\013-\037' ' ' | sed 's/[\\"]/\\&/g; s/$/\\n/' | tr -d '\n')
    printf '{"type": "handoff", "text": "%s"}\n' "$text"
fi
echo '{"type": "done"}'
