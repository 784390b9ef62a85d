#!/bin/bash
# flannel.sh N: on node N, make the links, routes and NAT that flanneld's dual-stack VXLAN backend would.
set -euo pipefail
. "$(dirname "$0")/env.sh"
# shellcheck source=/dev/null
. "$STATE/settings"
i=$1
[ "$(hostname)" = "n$i" ] || die "this runs only inside node n$i"

ip -batch - <<END
link add flannel.1 address 02:f4:00:00:00:0$i mtu 1450 up type vxlan id 1 local $LAN4.1$i dev eth0 dstport 8472 nolearning
link add flannel-v6.1 address 02:f6:00:00:00:0$i mtu 1430 up type vxlan id 1 local $LAN6:1$i dev eth0 dstport 8472 nolearning
address add $PODS4.$i.0/32 dev flannel.1
address add $PODS6:$i::/128 dev flannel-v6.1
END

# peer LINK MAC GATEWAY PREFIX_LENGTH LAN_ADDRESS
peer() {
  ip neighbour add "$3" lladdr "$2" dev "$1" nud permanent
  bridge fdb add "$2" dev "$1" dst "$5" self permanent
  ip route add "$3/$4" via "$3" dev "$1" onlink
}
# A lone node gets the routes to a second one, which is down.
for j in $(seq $((NODES > 1 ? NODES : 2))); do
  ((j != i)) || continue
  peer flannel.1 "02:f4:00:00:00:0$j" "$PODS4.$j.0" 24 "$LAN4.1$j"
  peer flannel-v6.1 "02:f6:00:00:00:0$j" "$PODS6:$j::" 64 "$LAN6:1$j"
done

iptables -t nat -A POSTROUTING -s "${POD_RANGES%,*}" ! -d "${POD_RANGES%,*}" -j MASQUERADE --random-fully
ip6tables -t nat -A POSTROUTING -s "${POD_RANGES#*,}" ! -d "${POD_RANGES#*,}" -j MASQUERADE --random-fully

# In a cluster the CNI plugin makes the bridge, for the first pod.
[ "$KUBERNETES" = full ] || ip -batch - <<END
link add cni0 up type bridge
address add $PODS4.$i.1/24 dev cni0
address add $PODS6:$i::1/64 dev cni0
END
