# Holds one machine until its input closes, then ends all that runs there and removes its cgroups.
# Arguments: the script of the machine's first process, and that script's own.
set -e
boot=$1
shift
mount -t tmpfs lab /run
mkdir /run/cgroup
# In a cgroup namespace this shows our own group, and leaves the options of the real mount alone.
mount -t cgroup2 cgroup2 /run/cgroup
group=/run/cgroup/netvitals-lab-$$
mkdir $group
sh -ec 'echo $$ >"$0/cgroup.procs"; exec "$@"' $group \
    unshare --net --mount --pid --uts --ipc --cgroup --fork sh -c "$boot" lab-machine "$@" &
exec >&-

set +e
read -r _
echo 1 >$group/cgroup.kill
wait
for _ in $(seq 300); do
    find $group -depth -type d -delete 2>/dev/null && break
    sleep 0.1
done
