#!/bin/bash
# apiserver.sh start|stop: run kube-apiserver, as in `in.sh lan apiserver.sh stop`.
set -euo pipefail
# shellcheck source=env.sh
. "$(dirname "$(realpath "$0")")/env.sh"
[ "$HOME" = "$STATE" ] || die "this runs only inside a lab: use in.sh"
pki=$STATE/pki

if [ "$1" = stop ]; then
  pid=$(</run/apiserver.pid)
  kill -KILL "$pid"
  retry 60 test ! -e "/proc/$pid/exe"
  exit
fi

daemon apiserver setsid kube-apiserver --etcd-servers http://127.0.0.1:2379 \
  --advertise-address "$LAN4.1" --bind-address "$LAN4.1" --service-cluster-ip-range "$SERVICE_RANGES" \
  --tls-cert-file "$pki/api.crt" --tls-private-key-file "$pki/api.key" --client-ca-file "$pki/ca.crt" \
  --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction,OwnerReferencesPermissionEnforcement \
  --allow-privileged --service-account-issuer https://kubernetes.default.svc \
  --service-account-key-file "$pki/service-accounts.key" \
  --service-account-signing-key-file "$pki/service-accounts.key" \
  --kubelet-client-certificate "$pki/admin.crt" --kubelet-client-key "$pki/admin.key" \
  --kubelet-certificate-authority "$pki/ca.crt" --kubelet-preferred-address-types InternalIP \
  --audit-policy-file "$LAB/audit.yaml" --audit-log-path "$STATE/log/audit.json"
echo $! >/run/apiserver.pid
retry 180 curl -fsS --cacert "$pki/ca.crt" --cert "$pki/admin.crt" --key "$pki/admin.key" "https://$LAN4.1:6443/readyz"
