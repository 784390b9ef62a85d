apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: meshpath-system
resources:
  - podmonitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: meshpath-dashboard
    files: [meshpath.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
