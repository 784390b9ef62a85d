#!/bin/bash
# pki.sh NODES: make the lab's certificates, and a kubeconfig for each.
set -euo pipefail
. "$(dirname "$0")/env.sh"
mkdir -m 700 "$STATE/pki"
cd "$STATE/pki"
exec 2>"$STATE/log/pki.log"
request=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)

# identity NAME SUBJECT [ALTERNATIVE_NAMES]
identity() {
  "${request[@]}" -CA ca.crt -CAkey ca.key -subj "$2" -keyout "$1.key" -out "$1.crt" \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth ${3:+-addext "subjectAltName=$3"}
  cat >"$1.conf" <<END
apiVersion: v1
kind: Config
current-context: lab
clusters: [{name: lab, cluster: {server: "https://$LAN4.1:6443", certificate-authority: $PWD/ca.crt}}]
users: [{name: lab, user: {client-certificate: $PWD/$1.crt, client-key: $PWD/$1.key}}]
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
END
}

"${request[@]}" -subj /CN=lab-ca -keyout ca.key -out ca.crt
openssl ecparam -name prime256v1 -genkey -noout -out service-accounts.key
identity api /CN=kube-apiserver "IP:$LAN4.1,IP:10.43.0.1,DNS:kubernetes.default.svc"
identity admin /O=system:masters/CN=admin
for name in kube-controller-manager kube-scheduler kube-proxy; do identity "$name" "/CN=system:$name"; done
for i in $(seq "$1"); do identity "n$i" "/O=system:nodes/CN=system:node:n$i" "IP:$LAN4.1$i"; done
