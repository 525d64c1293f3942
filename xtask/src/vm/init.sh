#!/bin/sh
# The guest's first process: runs the tests that /filter selects, then powers off.
set -e
export PATH=/bin NETVITALS_BINARY=/bin/netvitals
/bin/busybox --install -s /bin
mkdir -p /dev /etc /opt /proc /run /sys /tmp /var/lib
ln -s /run /var/run
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
echo /bin/modprobe >/proc/sys/kernel/modprobe
printf 'icmp 1\ntcp 6\nudp 17\nipv6-icmp 58\n' >/etc/protocols
echo "guest: Linux $(uname -r)"

# With its usual timeouts, etcd cannot meet its own deadlines on an emulated CPU.
filter="$(cat /filter) --skip real_etcd"

# The tests of vm:: each need the whole kernel, and the first needs one that has never seen VXLAN.
# The others ask more of the emulated CPU than it has if they run more than three at a time.
failed=
e2e --color never --ignored --test-threads 1 $filter --skip routing:: --skip lockdown:: || failed=1
e2e --color never --test-threads 3 $filter --skip vm:: --skip networks:: || failed=1

# Kubernetes needs br_netfilter, and the lab's router needs it to filter what its switch carries.
modprobe br_netfilter
names=$(e2e --list $filter | sed -n 's/^\(routing::networks::.*\): test$/\1/p')
[ -z "$names" ] ||
    e2e --color never --include-ignored --nocapture --test-threads 3 --exact $names || failed=1

# Nothing but a reboot ends lockdown.
mount -t securityfs securityfs /sys/kernel/security
names=$(e2e --list $filter | sed -n 's/^\(vm::lockdown::.*\): test$/\1/p')
[ -z "$names" ] || e2e --color never --ignored --test-threads 1 --exact $names || failed=1
[ "$failed" ] || echo "guest: passed"
poweroff -f
