# Flux reads a policy's status through kstatus, and needs no health check of ours.
# To uninstall, remove the second object, wait for it to go, and only then remove the first.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: meshpath, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./meshpath/config/default
  interval: 1h
  prune: true
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: meshpath-policies, namespace: flux-system}
spec:
  dependsOn: [{name: meshpath}]
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./meshpath-policies
  interval: 10m
  timeout: 10m
  prune: true
  wait: true
