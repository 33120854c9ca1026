#!/bin/bash
# Begins or ends the capture of a boot. ttyS1 carries the file, and ttyS2 the report, which a failure leaves out.
set -eu
exec &>/dev/ttyS0
capture=/run/boot.pcap

if [[ $1 == begin ]]; then
    dbus-monitor --system --pcap >"$capture" &
    echo $! >/run/monitor.pid
    # A peer loses its name when it becomes a monitor.
    until grep -qs NameLost "$capture"; do sleep 0.1; done
    exit
fi

trap 'poweroff --force --force' EXIT
timeout 300 systemctl is-system-running --wait
# What follows any boot: somebody logs in, and the desktop asks for the machine's name, time and language.
systemd-run --wait --uid=user --property=PAMName=login true
hostnamectl
timedatectl
localectl
kill "$(</run/monitor.pid)"
{
    stty raw -echo <&1
    cat "$capture"
    # Changing a terminal's settings waits until its output has left.
    stty opost <&1
} >/dev/ttyS1
printf 'preempt %s\nstatus 0\n' "$(</sys/kernel/debug/sched/preempt)" >/dev/ttyS2
