# Cilium beside Tailscale. Left alone, Cilium takes tailscale0's MTU of 1280 for every pod.
apiVersion: meshpath.io/v1alpha1
kind: MeshPathPolicy
metadata:
  name: cilium
spec:
  guard: {}
  cilium:
    mtu: 1500 # the physical network's
    restartAgents: true # one node at a time
