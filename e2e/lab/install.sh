#!/bin/bash
# install.sh [--image-only]: load the shipped image on every node, apply the shipped manifests, and wait for their pods.
set -euo pipefail
. "$(dirname "$0")/env.sh"
# shellcheck source=/dev/null
. "$STATE/settings"
image=$CHECKOUT/target/meshpath-image.tar
[ -f "$image" ] || die "$image is missing: run make image"
kubectl() { "$LAB/in.sh" lan kubectl "$@"; }

for i in $(seq "$NODES"); do "$LAB/in.sh" "n$i" ctr --namespace k8s.io images import "$image"; done
[ "${1:-}" != --image-only ] || exit 0
kubectl apply -k "$CHECKOUT/config/default"
kubectl wait --for condition=Established --timeout 60s crd/meshpath{policies,nodes}.meshpath.io
# `rollout status` would pass a DaemonSet that has no pods at all.
kubectl -n meshpath-system wait daemonset/meshpath-agent --for "jsonpath={.status.numberReady}=$NODES" --timeout 180s
kubectl -n meshpath-system rollout status deployment/meshpath-operator --timeout 180s
