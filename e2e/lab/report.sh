#!/bin/bash
# Print what explains a failure: MeshPath's objects and logs, each node's guard, and how each daemon's log ends.
set -uo pipefail
. "$(dirname "$0")/env.sh"
# shellcheck source=/dev/null
. "$STATE/settings"
show() { echo "--- $*"; timeout 20 "$LAB/in.sh" "$@" 2>&1; }

if [ -e "$STATE/api-ready" ]; then
  show lan kubectl get pods --all-namespaces -o wide
  show lan sh -c 'kubectl get mpp,mpn -o json | jq -c ".items[] | {kind, name: .metadata.name, spec, status}"'
  show lan kubectl get events --all-namespaces --field-selector type=Warning
fi
if [ "$KUBERNETES" = full ]; then
  show lan kubectl -n meshpath-system logs --prefix --tail 25 -l 'app.kubernetes.io/component in (agent, operator)'
  show lan kubectl -n kube-system logs --tail 10 -l k8s-app=kube-dns
fi
for i in $(seq "$NODES"); do show "n$i" nft list table inet meshpath; done
if "$LAB/in.sh" lan ip link show guest >/dev/null 2>&1; then
  show lan "$LAB/guest-run.sh" - sh -c 'tail -n 8 /tmp/*.log; ip -all netns exec wg' </dev/null
fi
shopt -s nullglob
for log in "$STATE"/log/*{-init,-tailscaled,-spawned-*}.log; do
  [ ! -s "$log" ] || { echo "--- ${log##*/}"; tail -n 15 "$log"; }
done
