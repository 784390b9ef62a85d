# Workers reach 192.168.50.0/24 through the gateway. Everything else keeps its own route.
apiVersion: meshpath.io/v1alpha1
kind: MeshPathPolicy
metadata:
  name: site-to-site
spec:
  wireguard:
    - interface: wg0
      listenPort: 51820
      members:
        - {node: gateway, address: 10.100.0.1/24, endpoint: 203.0.113.10, routes: [192.168.50.0/24]}
        - {node: worker, address: 10.100.0.2/24, persistentKeepalive: 25}
