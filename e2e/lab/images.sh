#!/bin/bash
# images.sh OUT COREDNS_1_8 COREDNS_1_14: pack the lab's images as Docker archives, with no engine.
set -euo pipefail
out=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"

# pack NAME TAG ENTRYPOINT...: one layer, from $work/root.
pack() {
  tar -C "$work/root" --owner=0 --group=0 -cf "$work/layer.tar" .
  jq -n --arg layer "sha256:$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)" \
    '{architecture: "amd64", os: "linux", config: {Entrypoint: $ARGS.positional},
      rootfs: {type: "layers", diff_ids: [$layer]}}' --args "${@:3}" >"$work/config.json"
  jq -n --arg name "lab.invalid/$1:$2" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' \
    >"$work/manifest.json"
  tar -C "$work" -cf "$out/$1-$2.tar" manifest.json config.json layer.tar
  rm -r "$work/root"
}

# The sandbox image, and the toolbox. A toolbox pod mounts this machine's /usr, which gives it glibc, dig and curl
# with no large image to import on each node.
mkdir -p "$work"/root/{etc,tmp,usr}
cp /bin/busybox "$work/root/"
for folder in bin sbin lib lib64; do ln -s "usr/$folder" "$work/root/$folder"; done
echo 'hosts: files dns' >"$work/root/etc/nsswitch.conf"
pack toolbox 1 /busybox sleep infinity

install -D "$2" "$work/root/coredns"
pack coredns 1.8 /coredns
install -D "$3" "$work/root/coredns"
pack coredns 1.14 /coredns
