#!/bin/bash
# build.sh BIN_DIR NAME:TAG OUT.tar: packs the static binaries as a one-layer image, with no container engine.
# The same binaries always give the same archive.
set -euo pipefail
bin=$1 name=$2 out=$3

case $(uname -m) in
  x86_64) arch=amd64 ;;
  aarch64) arch=arm64 ;;
  *) echo "no image can be built on $(uname -m)" >&2; exit 1 ;;
esac
pack() { tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=go+rX,go-w "$@"; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
install -D -t "$work/root/usr/bin" "$bin/meshpath-agent" "$bin/meshpath-operator"
pack -C "$work/root" -cf "$work/layer.tar" usr
digest=$(sha256sum "$work/layer.tar" | cut -d' ' -f1)

cat >"$work/config.json" <<JSON
{"architecture": "$arch", "os": "linux",
 "config": {"Env": ["PATH=/usr/bin"], "Cmd": ["meshpath-agent", "--help"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
JSON
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
pack -C "$work" -cf "$out.new" manifest.json config.json layer.tar
mv "$out.new" "$out"
echo "wrote $out as $name"
