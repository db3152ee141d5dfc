#!/bin/busybox sh
# The first process of the virtual machine: runs the checks with the agent in a cgroup of version 2 of its
# own, as a service manager would put it, and prints their output on the second serial port.
# shellcheck shell=sh
/bin/busybox mkdir -p /sbin /usr/bin /usr/sbin /proc /sys /dev /etc /tmp/work
/bin/busybox --install -s
export PATH=/bin:/sbin:/usr/bin:/usr/sbin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ip link set lo up
echo 'root:x:0:0::/:/bin/sh' >/etc/passwd
echo 'root:x:0:' >/etc/group
echo '+memory +cpuset' >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/service

restart_agent_in() {
  old=$(cat /tmp/cluster/pid/agent-n1)
  kill "$old"
  until sinfo -h -o %T | grep -q '\*' && ! [ -e "/proc/$old/exe" ]; do sleep 0.2; done
  sh -c 'echo 0 >"$0/cgroup.procs"; exec berth agent --config /tmp/cluster/agent-n1/daemon.toml' "$1" &
  while sinfo -h -o %T | grep -q '\*'; do sleep 0.2; done
}

cd /tmp/work || exit
/berth up --detach --controllers 1 --dir /tmp/cluster --config /site.toml
# shellcheck source=/dev/null
. /tmp/cluster/env
restart_agent_in /sys/fs/cgroup/service
restart_agent_in /sys/fs/cgroup/service/berth-agent
scontrol show node
sh /checks.sh >/dev/ttyS1
poweroff -f
