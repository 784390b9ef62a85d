apiVersion: v1
kind: ServiceAccount
metadata:
  name: meshpath-operator
  namespace: meshpath-system
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: meshpath-operator
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: operator
rules:
  - {apiGroups: [meshpath.io], resources: [meshpathpolicies], verbs: [list, watch, patch]}
  - {apiGroups: [meshpath.io], resources: [meshpathpolicies/status, meshpathnodes/status], verbs: [patch]}
  - {apiGroups: [meshpath.io], resources: [meshpathnodes], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [nodes, services], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: meshpath-operator
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: meshpath-operator}
subjects:
  - {kind: ServiceAccount, name: meshpath-operator, namespace: meshpath-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: meshpath-operator
  namespace: meshpath-system
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: operator
rules:
  # A node's report counts only while its agent's pod is running.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [meshpath-dns], verbs: [list, watch, create, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [meshpath-operator], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: meshpath-operator
  namespace: meshpath-system
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: meshpath-operator}
subjects:
  - {kind: ServiceAccount, name: meshpath-operator, namespace: meshpath-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: meshpath-operator
  namespace: kube-system
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: operator
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  # Patched only for a policy that sets editCorefile.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [coredns], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [coredns-custom], verbs: [list, watch, create, patch]}
  - {apiGroups: [cilium.io], resources: [ciliumnodeconfigs], verbs: [list, watch, create, delete]}
  # Cilium's agents, which are deleted only for a policy that sets restartAgents.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: meshpath-operator
  namespace: kube-system
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: meshpath-operator}
subjects:
  - {kind: ServiceAccount, name: meshpath-operator, namespace: meshpath-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: meshpath-operator
  namespace: default
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: operator
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [list, watch]}
  # Events about cluster-scoped objects live in this namespace.
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: meshpath-operator
  namespace: default
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: meshpath-operator}
subjects:
  - {kind: ServiceAccount, name: meshpath-operator, namespace: meshpath-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: meshpath-operator
  namespace: meshpath-system
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: operator
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: meshpath
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: meshpath
        app.kubernetes.io/component: operator
    spec:
      serviceAccountName: meshpath-operator
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: meshpath, app.kubernetes.io/component: operator}}
      containers:
        - name: operator
          image: localhost/meshpath:0.1.0
          imagePullPolicy: IfNotPresent
          command: [meshpath-operator, run, --leader-elect]
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: MESHPATH_METRICS_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: MESHPATH_LOG_FORMAT, value: json}
          ports:
            - {name: metrics, containerPort: 9587}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 30, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
