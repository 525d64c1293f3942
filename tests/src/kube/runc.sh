#!/bin/sh
# runc, without the limits of a container: the machine's cgroup has no controllers to apply them.
before=
for word; do
    if [ "$before" = --bundle ]; then
        jq '.linux.resources |= {devices}' "$word/config.json" >"$word/unlimited.json" &&
            mv "$word/unlimited.json" "$word/config.json"
    fi
    before=$word
done
exec runc "$@"
