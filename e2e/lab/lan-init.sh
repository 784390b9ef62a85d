#!/bin/bash
# PID 1 of a lab: the LAN, the upstream DNS server, the control plane and the nodes. When it dies, they all go.
set -euo pipefail
. "$(dirname "$0")/env.sh"
(($$ == 1)) || die "only up.sh starts this"
# shellcheck source=/dev/null
. "$STATE/settings"
pki=$STATE/pki

hostname lan
mount -t tmpfs tmpfs /run # so that the names in /run/netns are the lab's own
sysctl -qw net.ipv6.conf.default.accept_dad=0
sysctl -qew net.bridge.bridge-nf-call-ip{,6}tables=0
ip -batch - <<END
link set lo up
link add br0 address 02:77:00:00:00:01 up type bridge mcast_snooping 0
address add $LAN4.1/24 dev br0
address add $LAN6:1/64 dev br0
END

for i in $(seq "$NODES"); do
  ip netns add "n$i"
  ip link add "n$i" master br0 up type veth peer name eth0 netns "n$i"
  (
    echo "$BASHPID" >"$CGROUP/n$i/cgroup.procs" # which becomes the root of the node's cgroup namespace
    exec ip netns exec "n$i" unshare --pid --mount --uts --ipc --cgroup --fork --mount-proc "$LAB/node-init.sh" "$i"
  ) >"$STATE/log/n$i-init.log" 2>&1 &
done
(echo "$BASHPID" >"$CGROUP/lan/handle/cgroup.procs" && exec sleep infinity) & # in.sh enters this one's namespaces

daemon upstream-dns env -C "$LAB/upstream" coredns

if [ "$KUBERNETES" != none ]; then
  daemon etcd etcd --data-dir /run/etcd --listen-peer-urls http://127.0.0.1:2380 \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  "$LAB/apiserver.sh" start
  touch "$STATE/api-ready"
fi

if [ "$KUBERNETES" = full ]; then
  daemon controller-manager kube-controller-manager --kubeconfig "$pki/kube-controller-manager.conf" \
    --leader-elect=false --secure-port 0 --use-service-account-credentials \
    --service-account-private-key-file "$pki/service-accounts.key" --root-ca-file "$pki/ca.crt" \
    --allocate-node-cidrs --cluster-cidr "$POD_RANGES" --flex-volume-plugin-dir /run/flex \
    --kube-api-qps 200 --kube-api-burst 400
  daemon scheduler kube-scheduler --kubeconfig "$pki/kube-scheduler.conf" --leader-elect=false --secure-port 0
fi

wait # for ever, reaping orphans
