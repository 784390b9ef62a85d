# A NAS on the tailnet, with no cluster. Save this as /etc/meshpath/policy.yaml for the systemd unit, or run:
#   meshpath-agent run --policy nas.yaml
apiVersion: meshpath.io/v1alpha1
kind: MeshPathPolicy
metadata:
  name: nas
spec:
  buffers:
    rmemMax: 7500000
    wmemMax: 7500000
  tunnel:
    mtu: Auto
