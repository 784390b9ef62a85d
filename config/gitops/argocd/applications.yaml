# Under an app of apps, the waves install MeshPath before its policies, and prune the policies first.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: meshpath
  namespace: argocd
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: default
  source: {repoURL: "https://git.example.com/platform.git", path: meshpath/config/default}
  destination: {name: in-cluster}
  syncPolicy:
    automated: {prune: true}
    syncOptions: [ServerSideApply=true]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: meshpath-policies
  namespace: argocd
  annotations: {argocd.argoproj.io/sync-wave: "1"}
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: default
  source: {repoURL: "https://git.example.com/platform.git", path: meshpath-policies}
  destination: {name: in-cluster}
  syncPolicy:
    automated: {prune: true}
