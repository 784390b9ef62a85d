#!/bin/busybox sh
# shellcheck shell=sh
# A guest's script: join the lab's LAN as 10.77.0.20, and run what guest-run.sh sends.
modprobe -a virtio_pci virtio_net
ip link add br0 type bridge
ip link set eth0 master br0
ip link set eth0 up
ip link set br0 up
ip address add 10.77.0.20/24 dev br0
ln -s /proc/self/fd /dev/fd
# shellcheck disable=SC2016
printf '#!/bin/sh\nread -r line; echo "$line" | base64 -d >/tmp/$$.sh; exec /usr/local/bin/bash /tmp/$$.sh\n' >/bin/serve
chmod +x /bin/serve
nc -ll -p 23 -e /bin/serve
