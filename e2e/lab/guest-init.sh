#!/bin/busybox sh
# shellcheck shell=sh
# PID 1 of the guest. The script's output and its exit status each get a serial port, apart from the kernel's console.
/bin/busybox --install -s /bin
export PATH=/usr/local/bin:/bin:/sbin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ip link set lo up
# nf_tables needs this, but only through a soft dependency, which busybox's modprobe ignores.
modprobe crc32c_generic
sh -eu /script </dev/null >/tmp/output 2>&1
status=$?
stty -F /dev/ttyS1 raw
cat /tmp/output >/dev/ttyS1
echo "$status" >/dev/ttyS2
poweroff -f
