# Holds one host's namespaces until its input closes, then ends what still runs in them.
# With the argument "private", the host gets its own copy of the folders that Kubernetes writes to.
set -e
mount -t sysfs sysfs /sys
if [ "$1" = private ]; then
    for folder in /run /opt /var/lib; do
        mount -t tmpfs -o mode=755 lab $folder
    done
    mkdir -p /run/lab/etc /run/lab/work /run/lab/plugins
    mount -t overlay -o lowerdir=/etc,upperdir=/run/lab/etc,workdir=/run/lab/work lab /etc
    rm -rf /etc/cni /etc/kubernetes
    # Debian's plugins lie in a folder that netvitals searches; a new node must have none.
    if [ -d /usr/lib/cni ]; then
        mount --bind /usr/lib/cni /run/lab/plugins
        mount -t tmpfs lab /usr/lib/cni
    fi
fi
ip link set lo up
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
# A new namespace inherits these from the machine.
for scope in all default; do
    echo 0 >/proc/sys/net/ipv4/conf/$scope/rp_filter
done
echo $$

set +e
read -r _
for process in /proc/[0-9]*; do
    if [ "$process" != /proc/$$ ] && [ "$process/ns/net" -ef /proc/$$/ns/net ]; then
        kill -KILL "${process#/proc/}" 2>/dev/null
    fi
done
