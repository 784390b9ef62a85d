# A base for every node, and more for the storage tier: kubectl label node NAME example.com/tier=storage
apiVersion: meshpath.io/v1alpha1
kind: MeshPathPolicy
metadata:
  name: base
spec:
  guard: {}
  buffers:
    rmemMax: 7500000
    wmemMax: 7500000
---
# Its buffers replace the base's on these nodes. They keep the base's guard, since this policy has none.
apiVersion: meshpath.io/v1alpha1
kind: MeshPathPolicy
metadata:
  name: storage
spec:
  priority: 10
  nodeSelector:
    matchLabels: {example.com/tier: storage}
  rollout: {maxUnavailable: 1, soak: 2m}
  buffers:
    rmemMax: 32Mi
    wmemMax: 32Mi
  throughput:
    minimum: 500M
