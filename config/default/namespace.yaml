apiVersion: v1
kind: Namespace
metadata:
  name: meshpath-system
  labels:
    app.kubernetes.io/name: meshpath
    # The agent needs the host's network and processes.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
