# Changes nothing. `kubectl describe mpp audit` then says what Enforce would change on each node.
apiVersion: meshpath.io/v1alpha1
kind: MeshPathPolicy
metadata:
  name: audit
spec:
  mode: Audit
  guard: {}
  buffers:
    rmemMax: 7500000
    wmemMax: 7500000
