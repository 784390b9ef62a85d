#!/bin/bash
# Start a lab: a LAN and its nodes, in namespaces of their own, with no route out. It runs until down.sh.
set -euo pipefail
. "$(dirname "$0")/env.sh"
. "$LAB/pins.sh"

usage() {
  cat <<END
usage: [MESHPATH_LAB=dev] up.sh [OPTION...]       The first value of each is the default.
  --nodes 3                    0 to 9
  --kubernetes full|api|none   api is etcd and kube-apiserver alone
  --overlay flannel|none
  --coredns 1.14|1.8|none      the cluster's DNS
  --tailnet yes|no             tailscaled on every node
  --install                    install MeshPath from the image that \`make image\` wrote
END
}

NODES=3 KUBERNETES=full OVERLAY=flannel COREDNS=1.14 TAILNET=yes INSTALL=no
while (($#)); do
  case "$1 ${2:-}" in
    "--nodes "[0-9]) NODES=$2 ;;
    "--kubernetes full" | "--kubernetes api" | "--kubernetes none") KUBERNETES=$2 ;;
    "--overlay flannel" | "--overlay none") OVERLAY=$2 ;;
    "--coredns 1.14" | "--coredns 1.8" | "--coredns none") COREDNS=$2 ;;
    "--tailnet yes" | "--tailnet no") TAILNET=$2 ;;
    "--install "*) INSTALL=yes; shift; continue ;;
    "--help "*) usage; exit ;;
    *) usage >&2; exit 2 ;;
  esac
  shift 2
done

((EUID == 0)) || die "the lab makes namespaces, so it must run as root"
[ -n "$CGROUP_ROOT" ] || die "the lab needs a mounted cgroup2 tree"
[ ! -d "$CGROUP" ] || die "lab $MESHPATH_LAB exists already: run $LAB/down.sh"
[ "$INSTALL" = no ] || [ "$KUBERNETES" = full ] || die "--install needs --kubernetes full"
for path in "$MESHPATH_CACHE" "$CHECKOUT"; do
  [[ $path = /* && ! $path =~ ^/(run|var/lib|var/log)/ ]] ||
    die "$path must be absolute and outside /run, /var/lib and /var/log, of which each node has its own"
done
need_tools "$KUBERNETES_TOOLS" "$TAILNET_TOOLS" "$COREDNS_TOOLS" "$CLIENT_TOOLS" "$IMAGES"

lay_out_state() {
  rm -rf --one-file-system "$STATE"
  mkdir -p "$STATE"/{bin,log,images}
  ln -s -t "$STATE/bin" "$KUBERNETES_TOOLS"/bin/{etcd,helm,kube*} "$TAILNET_TOOLS"/* "$COREDNS_TOOLS"/* "$CLIENT_TOOLS"/* \
    "$PROMTOOL/promtool" "$FLUX_TOOLS/flux" "$CHECKOUT"/target/bin/meshpath-{agent,operator} "$LAB"/{apiserver,tailscaled}.sh
  ln -s -t "$STATE/images" "$IMAGES/toolbox-1.tar"
  [ "$COREDNS" = none ] || ln -s -t "$STATE/images" "$IMAGES/coredns-$COREDNS.tar"
  ENVIRONMENT=("PATH=$STATE/bin:/usr/sbin:/usr/bin:/sbin:/bin" "HOME=$STATE" "KUBECONFIG=$STATE/pki/admin.conf"
    "MESHPATH_CACHE=$MESHPATH_CACHE" "MESHPATH_LAB=$MESHPATH_LAB")
  declare -p NODES KUBERNETES OVERLAY ENVIRONMENT >"$STATE/settings"
  [ "$KUBERNETES" = none ] || "$LAB/pki.sh" "$NODES"
}

# The lab's cgroups are in the v2 tree alone, so its processes stay under any v1 memory limit that the caller has.
start_namespaces() {
  mkdir -p "$CGROUP"/lan/{handle,system}
  for i in $(seq "$NODES"); do mkdir -p "$CGROUP/n$i/handle"; done
  (
    echo "$BASHPID" >"$CGROUP/lan/system/cgroup.procs"
    exec env -i "${ENVIRONMENT[@]}" setsid \
      unshare --pid --mount --net --uts --ipc --fork --kill-child --mount-proc "$LAB/lan-init.sh"
  ) </dev/null >"$STATE/log/lan-init.log" 2>&1 &
  for part in lan $(seq -f n%g "$NODES"); do retry 60 "$LAB/in.sh" "$part" true; done
  say "the LAN and $NODES nodes are up"
}

start_tailnet() {
  "$LAB/in.sh" lan setsid --fork control -ip "$LAN4.1" </dev/null >"$STATE/log/control.log" 2>&1
  retry 60 "$LAB/in.sh" lan curl -fsS "http://$LAN4.1:8080/generate_204"
  # One at a time, so that node N is always 100.64.0.N.
  for i in $(seq "$NODES"); do "$LAB/in.sh" "n$i" tailscaled.sh start; done
  say "tailscaled is running on every node"
}

kubectl() { "$LAB/in.sh" lan kubectl "$@"; }

start_workloads() {
  local manifests=(toolbox)
  [ "$COREDNS" = none ] || manifests+=(ingress coredns)
  for manifest in "${manifests[@]}"; do
    sed "s|@CACHE@|$MESHPATH_CACHE|g; s|@STATE@|$STATE|g; s|@COREDNS@|$COREDNS|g" "$LAB/manifests/$manifest.yaml"
    echo ---
  done | kubectl create -f - >/dev/null
  retry 240 kubectl wait daemonset/toolbox --for "jsonpath={.status.numberReady}=$NODES" --timeout 20s
  say "every node is Ready and runs pods"
  [ "$COREDNS" != none ] || return 0
  for i in $(seq "$NODES"); do
    retry 120 "$LAB/in.sh" "n$i" dig +time=1 +tries=1 @10.43.0.10 kubernetes.default.svc.cluster.local
  done
  say "CoreDNS $COREDNS answers on every node"
}

lay_out_state
start_namespaces
[ "$TAILNET" = no ] || start_tailnet
if [ "$KUBERNETES" != none ]; then
  retry 180 test -e "$STATE/api-ready"
  say "the API server is ready"
fi
[ "$KUBERNETES" != full ] || start_workloads
[ "$INSTALL" = no ] || { "$LAB/install.sh" >"$STATE/log/install.log"; say "MeshPath is installed"; }
say "lab $MESHPATH_LAB is up. Try: $LAB/in.sh lan kubectl get pods -A"
