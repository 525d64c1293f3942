# Cuts a machine's power: no process ends in order, and all but its files outside /run is lost.
# Argument: its host name.
test "$(hostname)" = "$1"
test "$(readlink /proc/self/ns/pid)" = "$(readlink /proc/1/ns/pid)"
ip link set ens5 down
# A process may start another before its own turn comes.
for _ in 1 2 3; do
    for process in /proc/[0-9]*; do
        pid=${process#/proc/}
        if [ "$pid" != 1 ] && [ "$pid" != $$ ]; then kill -KILL "$pid" 2>/dev/null || true; fi
    done
    sleep 0.3
done
cut -d ' ' -f 2 /proc/mounts | grep -E '^/(run|var/lib)/' | sort -r | xargs -r -n 1 umount --lazy
find /run -mindepth 1 -delete
# A pod's link may go by itself meanwhile. The devices that a module makes cannot be deleted.
for link in $(ip -brief link | cut -d ' ' -f 1 | cut -d @ -f 1 | grep -vx -e lo -e ens5); do
    ip link del "$link" 2>/dev/null || true
done
nft flush ruleset
