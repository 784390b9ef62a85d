apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: meshpath
  labels:
    app.kubernetes.io/name: meshpath
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: meshpath
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
