# shellcheck shell=bash disable=SC2034
# The version of each tool, and its folder in the cache. A folder is named after everything that goes into it, so a
# changed pin or source gives a new one. tailscaled, CoreDNS 1.14 and Flux are pinned by their go.mod and go.sum.
CONDA_PACKAGES=(kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 coredns=1.8.4
  kubernetes-helm=4.2.0)
GUEST_KERNEL=6.1.0-50-cloud-amd64
GUEST_MODULES=(crc32c_generic nf_tables nft_objref nft_ct nft_masq nft_chain_nat nft_compat udp_diag tun veth
  bridge vxlan dummy wireguard sch_netem sch_tbf virtio_pci virtio_net)

# folder NAME TEXT [SOURCE...]
folder() {
  local key
  key=$({ echo "$2"; (($# < 3)) || (cd "$LAB" && find "${@:3}" -type f | LC_ALL=C sort | xargs sha256sum); } | sha256sum)
  echo "$MESHPATH_CACHE/tools/$1-${key:0:12}"
}

KUBERNETES_TOOLS=$(folder kubernetes "${CONDA_PACKAGES[*]}")
TAILNET_TOOLS=$(folder tailnet "" tailnet)
COREDNS_TOOLS=$(folder coredns "" coredns)
CLIENT_TOOLS=$(folder clients "" bpf probe resolvers)
FLUX_TOOLS=$(folder flux "" flux)
PROMTOOL=$(folder promtool "")
IMAGES=$(folder images "${KUBERNETES_TOOLS##*/} ${COREDNS_TOOLS##*/}" images.sh)
GUEST=$(folder guest "$GUEST_KERNEL ${GUEST_MODULES[*]}" guest-init.sh)

need_tools() {
  local tools
  for tools; do [ -d "$tools" ] || die "$tools is missing: run $LAB/tools.sh"; done
}
