#!/bin/bash
# PID 1 of node $1: its own files and network, and in a full cluster containerd, kubelet and kube-proxy.
set -euo pipefail
. "$(dirname "$0")/env.sh"
(($$ == 1)) || die "only lan-init.sh starts this"
# shellcheck source=/dev/null
. "$STATE/settings"
i=$1 node=n$1
own=$STATE/$node pki=$STATE/pki

separate_files() {
  hostname "$node"
  mkdir -p "$own"/{lib,log,cni,sysctl,etc,etc.work}
  mount -t tmpfs tmpfs /run
  mount --bind "$own/lib" /var/lib
  mount --bind "$own/log" /var/log
  mount -t overlay overlay -o "lowerdir=/etc,upperdir=$own/etc,workdir=$own/etc.work" /etc
  rm -f /etc/resolv.conf /etc/machine-id
  echo "nameserver $LAN4.1" >/etc/resolv.conf
  openssl rand -hex 16 >/etc/machine-id
  # `ip netns exec` remounted /sys, which dropped every cgroup mount.
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mkdir /sys/fs/cgroup/system
  echo 1 >/sys/fs/cgroup/system/cgroup.procs
  # kubelet sets six machine-wide sysctls. Make the real ones read-only, and show it plain files with the values it wants.
  for folder in vm kernel fs; do mount --bind -o ro "/proc/sys/$folder" "/proc/sys/$folder"; done
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    local key=${setting%=*}
    echo "${setting#*=}" >"$own/sysctl/${key##*/}"
    mount --bind "$own/sysctl/${key##*/}" "/proc/sys/$key"
  done
  mount --make-rshared / # in new peer groups, so nothing propagates out of the node
}

join_lan() {
  sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.{default,eth0}.accept_dad=0
  ip -batch - <<END
link set lo up
link set eth0 up
address add $LAN4.1$i/24 dev eth0
address add $LAN6:1$i/64 dev eth0
route add default via $LAN4.1
route add default via $LAN6:1
END
}

write_configuration() {
  cat >"$own/cni/10-flannel.conflist" <<END
{"cniVersion": "0.4.0", "name": "cbr0", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "mtu": 1430,
   "ipam": {"type": "host-local", "ranges": [[{"subnet": "$PODS4.$i.0/24"}], [{"subnet": "$PODS6:$i::/64"}]]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
END
  cat >"$own/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"] # it would write to this machine's /opt
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "lab.invalid/toolbox:1"
  restrict_oom_score_adj = true # the lab may lack CAP_SYS_RESOURCE
  disable_cgroup = true # the v2 tree may have no cpu or memory controller, so limits are not enforced
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
    conf_dir = "$own/cni"
END
  cat >"$own/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: $pki/ca.crt}}
tlsCertFile: $pki/$node.crt
tlsPrivateKeyFile: $pki/$node.key
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
failSwapOn: false
clusterDNS: [10.43.0.10]
clusterDomain: cluster.local
syncFrequency: 2s # so that a changed ConfigMap reaches its pods in seconds
volumePluginDir: /var/lib/kubelet/volumeplugins
imageGCHighThresholdPercent: 100 # an imported image cannot be pulled again
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
END
  cat >"$own/kube-proxy.yaml" <<END
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: $pki/kube-proxy.conf}
mode: iptables
clusterCIDR: $POD_RANGES
oomScoreAdj: 0
conntrack: {maxPerCore: 0} # or it would set the machine-wide nf_conntrack_max
END
}

join_cluster() {
  daemon "$node-containerd" containerd --config "$own/containerd.toml"
  retry 60 ctr version
  for image in "$STATE"/images/*.tar; do ctr --namespace k8s.io images import "$image"; done
  retry 180 test -e "$STATE/api-ready"
  # Registered ahead of kubelet, so that its ranges match the overlay whichever node starts first.
  kubectl create -f - <<END
apiVersion: v1
kind: Node
metadata: {name: $node}
spec: {podCIDRs: [$PODS4.$i.0/24, "$PODS6:$i::/64"], podCIDR: $PODS4.$i.0/24}
END
  daemon "$node-kubelet" kubelet --config "$own/kubelet.yaml" --kubeconfig "$pki/$node.conf" \
    --node-ip "$LAN4.1$i,$LAN6:1$i"
  daemon "$node-kube-proxy" kube-proxy --config "$own/kube-proxy.yaml"
}

separate_files
join_lan
[ "$OVERLAY" = none ] || "$LAB/flannel.sh" "$i"
(echo "$BASHPID" >/sys/fs/cgroup/handle/cgroup.procs && exec sleep infinity) & # in.sh enters this one's namespaces
if [ "$KUBERNETES" = full ]; then
  write_configuration
  join_cluster
fi
wait # for ever, reaping orphans
