# The first process of a machine: makes its files in memory, prints its pid, and reaps orphans.
# Arguments: the host name, and the programs to have in /usr/local/bin.
set -e
read -r pid _ </proc/self/stat
hostname "$1"
shift

mkdir /run/root
mount -t tmpfs -o mode=755 lab /run/root
cd /run/root
mkdir -p dev etc opt/plugins proc root run sys tmp usr var/lib var/log .usr/upper .usr/work .outside
ln -s ../run var/run
for link in /bin /sbin /lib /lib64; do
    if [ -L $link ]; then cp -P $link .; fi
done
mount -t overlay -o lowerdir=/usr,upperdir=.usr/upper,workdir=.usr/work lab usr
# With no modules to find, nothing here can load one.
rm -rf usr/lib/cni usr/lib/modules
mount --bind -o ro /usr/lib/cni opt/plugins
for program; do
    rm -f "usr/local/bin/${program##*/}"
    touch "usr/local/bin/${program##*/}"
    mount --bind -o ro "$program" "usr/local/bin/${program##*/}"
done
cp -a /etc/alternatives etc
cp /etc/group /etc/ld.so.cache /etc/os-release /etc/passwd etc
echo '127.0.0.1 localhost' >etc/hosts
tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
touch etc/resolv.conf

cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s null dev/kmsg
ln -s /proc/self/fd dev/fd
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mkdir sys/fs/cgroup/system
echo $$ >sys/fs/cgroup/system/cgroup.procs

# Only /proc/sys/net belongs to this machine. The kubelet insists on six other values, and gets
# plain files that hold them.
mount -t proc proc proc
for shared in proc/sys/*; do
    if [ "$shared" != proc/sys/net ]; then mount --bind -o ro "$shared" "$shared"; fi
done
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "proc/sys/${setting%=*}"
done

pivot_root . .outside
umount --lazy /.outside
mount --make-rshared /
ip link set lo up
echo "$pid"
exec >&-
while :; do
    sleep infinity &
    wait
done
