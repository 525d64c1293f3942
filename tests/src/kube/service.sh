#!/bin/sh
# service start|stop NAME: runs the command in /etc/services.d/NAME, with a log in /var/log.
set -e
name=$2
case $1 in
start)
    echo $$ >/sys/fs/cgroup/system/cgroup.procs
    setsid sh -c "exec $(cat "/etc/services.d/$name")" </dev/null >>"/var/log/$name.log" 2>&1 &
    echo $! >"/run/$name.pid"
    ;;
stop)
    pid=$(cat "/run/$name.pid")
    kill -- "-$pid"
    while [ -e "/proc/$pid" ]; do sleep 0.1; done
    ;;
esac
