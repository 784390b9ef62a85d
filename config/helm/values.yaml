image: localhost/meshpath:0.1.0
imagePullSecrets: []

agent:
  # The host's /run is mounted at /host/run.
  tailscaleSocket: /host/run/tailscale/tailscaled.sock
  nodeSelector: {kubernetes.io/os: linux}
  resources:
    requests: {cpu: 5m, memory: 16Mi}

operator:
  replicas: 2
  # More flags for `meshpath-operator run`, such as --dns-service=rke2-coredns-rke2-coredns.
  args: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}
