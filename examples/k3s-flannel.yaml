# k3s with flannel, and Tailscale on every node.
apiVersion: meshpath.io/v1alpha1
kind: MeshPathPolicy
metadata:
  name: default
spec:
  # The pod ranges and tailscaled's port are discovered on each node.
  guard: {}
  # tailscaled asks for 7 MiB each way.
  buffers:
    rmemMax: 7500000
    wmemMax: 7500000
  # Pods reach the ingress directly, and not through its tailnet address.
  splitHorizon:
    rules:
      - hosts: ["*.k3s.example.com"]
        except: [nas.k3s.example.com]
        service:
          namespace: ingress-nginx
          name: ingress-nginx-controller
