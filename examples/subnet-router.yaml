# A node that forwards between the tailnet and its LAN: kubectl label node NAME example.com/subnet-router=true
apiVersion: meshpath.io/v1alpha1
kind: MeshPathPolicy
metadata:
  name: subnet-router
spec:
  nodeSelector:
    matchLabels: {example.com/subnet-router: "true"}
  tunnel:
    mtu: Auto
    udpGROForwarding: true
