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
e2e --list | sed -n 's/: test$//p' | grep -E -f /filter | grep -v real_etcd >/chosen || true
failed=
while read -r pattern; do
    grep -qE -- "$pattern" /chosen || { echo "guest: no test matches $pattern" && failed=1; }
done </filter

# Runs the chosen tests that match $1 and not $2. The rest are arguments for the test program.
run() {
    names=$(grep -E "$1" /chosen | grep -Ev "$2") || return 0
    shift 2
    e2e --color never "$@" --exact $names || failed=1
}

# The tests of vm:: each need the whole kernel, and the first needs one that has never seen VXLAN.
# The others ask more of the emulated CPU than it has if they run more than three at a time.
run '^vm::' '^vm::lockdown::' --ignored --test-threads 1
run . '^(vm|routing::networks|services)::' --include-ignored --test-threads 3

# Kubernetes needs br_netfilter, and the lab's router needs it to filter what its switch carries.
# Linux 5.10 does not load IPVS when it is first used.
modprobe -a br_netfilter ip_vs
run '^(routing::networks|services)::' '^vm::' --include-ignored --nocapture --test-threads 3

# Nothing but a reboot ends lockdown.
mount -t securityfs securityfs /sys/kernel/security
run '^vm::lockdown::' '^routing::' --ignored --test-threads 1
[ "$failed" ] || echo "guest: passed"
poweroff -f
