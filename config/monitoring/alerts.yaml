apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: meshpath
  labels:
    app.kubernetes.io/name: meshpath
spec:
  groups:
    - name: meshpath
      rules:
        - alert: MeshPathNodeNotCompliant
          expr: max by (node, condition) (meshpath_node_condition{status="False", condition!="Ready"}) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.condition }} is False on {{ $labels.node }}. Run kubectl describe mpn {{ $labels.node }}."
        - alert: MeshPathNodeNotObserved
          expr: max by (node, condition) (meshpath_node_condition{status="Unknown", condition!="Ready"}) == 1
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.condition }} cannot be observed on {{ $labels.node }}."
        - alert: MeshPathGuardKeepsBeingRepaired
          expr: sum by (node) (increase(meshpath_guard_repairs_total[30m])) > 5
          labels: {severity: warning}
          annotations:
            summary: "Something keeps changing the guard on {{ $labels.node }}. The GuardRepaired Events name it."
        - alert: MeshPathSocketLoss
          expr: max by (node) (meshpath_socket_loss_ratio) > 0.005
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The VPN's sockets on {{ $labels.node }} drop packets."
        - alert: MeshPathPolicyNotReady
          expr: max by (policy) (meshpath_policy_condition{condition="Ready", status="False"}) == 1
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "Policy {{ $labels.policy }} has not reached its nodes."
        - alert: MeshPathDown
          expr: max by (pod) (up{job="meshpath"}) == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }} cannot be scraped."
