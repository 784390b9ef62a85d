#!/bin/bash
# tools.sh [--demo]: install the Debian packages that the lab needs, and fetch or build each of its other tools,
# once, into the cache.
set -euo pipefail
. "$(dirname "$0")/env.sh"
. "$LAB/pins.sh"
PATH=$PATH:/usr/sbin:/sbin

DEBIAN_PACKAGES=(bind9-dnsutils busybox-static conntrack containerd containernetworking-plugins cpio curl ethtool gcc
  git iperf3 iproute2 iptables iputils-ping jq kmod libc-ares-dev libc6-dev lua5.1 make musl-tools nftables openssl
  procps qemu-system-x86 runc shellcheck strace util-linux wireguard-tools)

need() { command -v "$1" >/dev/null || die "$1 is not on PATH, and the lab needs it to $2"; }

install_packages() {
  local package missing=()
  for package in "${DEBIAN_PACKAGES[@]}"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing Debian packages: ${missing[*]}"
  apt-get update -qq
  # Docker's containerd.io conflicts with Debian's containerd, and it is not for a test to remove it.
  local install=(apt-get install -y -q --no-install-recommends --no-remove "${missing[@]}")
  # The lab starts its own containerd on each node. Masking the service keeps the package from starting one here.
  if [ -d /run/systemd/system ] && [[ " ${missing[*]} " = *" containerd "* ]]; then
    systemctl mask --runtime containerd.service
    local status=0
    DEBIAN_FRONTEND=noninteractive "${install[@]}" || status=$?
    systemctl unmask --runtime containerd.service
    ((status == 0)) || die "apt-get could not install ${missing[*]}"
    systemctl disable containerd.service
  else
    DEBIAN_FRONTEND=noninteractive "${install[@]}"
  fi
}

# provide FOLDER DESCRIPTION FUNCTION: FOLDER appears only once FUNCTION has filled it, so Ctrl-C leaves no half tool.
provide() {
  [ ! -d "$1" ] || return 0
  say "$2"
  rm -rf "$1.partial"
  "$3" "$1.partial"
  mv "$1.partial" "$1"
}

fetch_kubernetes() {
  need micromamba "fetch Kubernetes from conda-forge"
  micromamba create --yes --prefix "$1" --override-channels --channel conda-forge "${CONDA_PACKAGES[@]}"
}

# go_build MODULE OUTPUT ARGS...
go_build() {
  need go "build $1"
  CGO_ENABLED=0 go -C "$LAB/$1" build -v -buildvcs=false -ldflags '-s -w' -o "$2" "${@:3}" 2>&1 |
    awk '/^[^ :]+$/ { if (++n % 100 == 0) print "       " n " packages compiled"; fflush(); next } !/^go: downloading/'
}

build_tailnet() {
  go_build tailnet "$1/" -tags "$(<"$LAB/tailnet/tags")" ./control tailscale.com/cmd/tailscale{,d}
}

build_coredns() { go_build coredns "$1/coredns" .; }

build_flux() { go_build flux "$1/flux" .; }

build_clients() {
  go_build probe "$1/probe" .
  gcc -Wall -Wno-deprecated-declarations -o "$1/resolve-cares" "$LAB/resolvers/cares.c" -lcares
  gcc -Wall -o "$1/bpf-attach" "$LAB/bpf/attach.c"
  musl-gcc -Wall -static -o "$1/resolve-musl" "$LAB/resolvers/musl.c"
}

build_images() { "$LAB/images.sh" "$1" "$KUBERNETES_TOOLS/bin/coredns" "$COREDNS_TOOLS/coredns"; }

# unpack PACKAGE: into ./package. Installing it would start a service, or change how this machine boots.
unpack() {
  fetch() { apt-get -o APT::Sandbox::User=root download "$1"; }
  fetch "$1" || { apt-get update -qq && fetch "$1"; } || die "Debian does not offer $1: move the pin in $LAB/pins.sh"
  dpkg -x ./*.deb package
  rm ./*.deb
}

fetch_promtool() (
  mkdir "$1" && cd "$1"
  unpack prometheus
  mv package/usr/bin/promtool .
  rm -r package
)

build_guest() (
  mkdir -p "$1"/root/{bin,sbin,dev,proc,sys,run,tmp,var/lib} && cd "$1"
  unpack "linux-image-$GUEST_KERNEL"
  mv "package/boot/vmlinuz-$GUEST_KERNEL" vmlinuz
  depmod -b package "$GUEST_KERNEL"
  modprobe -d "$1/package" -S "$GUEST_KERNEL" --show-depends -a "${GUEST_MODULES[@]}" |
    sed -n "s|^insmod $1/package/\([^ ]*\).*|\1|p" | sort -u | (cd package && xargs cp --parents -t ../root)
  cp "package/lib/modules/$GUEST_KERNEL"/modules.{order,builtin*} "root/lib/modules/$GUEST_KERNEL/"
  depmod -b root "$GUEST_KERNEL"
  cp /bin/busybox root/bin/
  ln -s ../bin/busybox root/sbin/modprobe
  install "$LAB/guest-init.sh" root/init
  (cd root && find . | cpio --quiet -o -H newc) >initramfs
  rm -r root package
)

((EUID == 0)) || die "the lab makes namespaces and installs packages, so it must run as root"
need apt-get "install Debian packages"
[ "$(uname -m)" = x86_64 ] || die "the lab runs on x86-64 only"
mkdir -p "$MESHPATH_CACHE/tools"
exec 9>"$MESHPATH_CACHE/tools/lock"
flock -n 9 || { say "waiting for another run of tools.sh"; flock 9; }

install_packages
provide "$KUBERNETES_TOOLS" "fetching Kubernetes, etcd, Helm and CoreDNS 1.8" fetch_kubernetes
provide "$TAILNET_TOOLS" "building tailscaled and its control server (a few minutes, once)" build_tailnet
provide "$COREDNS_TOOLS" "building CoreDNS 1.14 (a few minutes, once)" build_coredns
provide "$CLIENT_TOOLS" "building the UDP probe, the DNS clients and the BPF loader" build_clients
provide "$IMAGES" "packing the lab's container images" build_images
# The demo needs none of what follows.
[ "${1:-}" != --demo ] || exit 0
provide "$PROMTOOL" "fetching promtool" fetch_promtool
provide "$FLUX_TOOLS" "building Flux's apply engine (a few minutes, once)" build_flux
provide "$GUEST" "fetching the guest's kernel" build_guest
say "the lab's tools are ready in $MESHPATH_CACHE"
