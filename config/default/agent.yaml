apiVersion: v1
kind: ServiceAccount
metadata:
  name: meshpath-agent
  namespace: meshpath-system
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: meshpath-agent
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: agent
rules:
  - {apiGroups: [meshpath.io], resources: [meshpathnodes], verbs: [list, watch]}
  - {apiGroups: [meshpath.io], resources: [meshpathnodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: meshpath-agent
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: meshpath-agent}
subjects:
  - {kind: ServiceAccount, name: meshpath-agent, namespace: meshpath-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: meshpath-agent
  namespace: default
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: agent
rules:
  # Events about cluster-scoped objects live in this namespace.
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: meshpath-agent
  namespace: default
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: meshpath-agent}
subjects:
  - {kind: ServiceAccount, name: meshpath-agent, namespace: meshpath-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: meshpath-agent
  namespace: meshpath-system
  labels:
    app.kubernetes.io/name: meshpath
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: meshpath
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: meshpath
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: meshpath-agent
      priorityClassName: system-node-critical
      hostNetwork: true
      hostPID: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {operator: Exists}
      containers:
        - name: agent
          image: localhost/meshpath:0.1.0
          imagePullPolicy: IfNotPresent
          command: [meshpath-agent, run]
          args:
            - --node-name=$(NODE_NAME)
            - --sysctl-dir=/host/sys
            - --tailscale-socket=/host/run/tailscale/tailscaled.sock
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: MESHPATH_METRICS_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: MESHPATH_LOG_FORMAT, value: json}
          ports:
            - {name: metrics, containerPort: 9587}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 30, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          resources:
            requests: {cpu: 5m, memory: 16Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - NET_ADMIN # nftables, links, and socket buffers above the limit
                - NET_RAW # full-size pings to the peers
                - SYS_PTRACE # to find and resize tailscaled's sockets
                - DAC_READ_SEARCH # the same, where tailscaled is not root
            seccompProfile: {type: RuntimeDefault}
            # The default AppArmor profile and SELinux type both hide the host's processes.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: state, mountPath: /var/lib/meshpath}
            - {name: sysctls, mountPath: /host/sys/net}
            - {name: preshared-keys, mountPath: /etc/meshpath/preshared-keys, readOnly: true}
            - {name: run, mountPath: /host/run, readOnly: true}
      volumes:
        # Not just the socket's folder, which systemd makes anew whenever tailscaled restarts.
        - {name: run, hostPath: {path: /run, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/meshpath, type: DirectoryOrCreate}}
        - {name: sysctls, hostPath: {path: /proc/sys/net, type: Directory}}
        - {name: preshared-keys, secret: {secretName: meshpath-wireguard, optional: true, defaultMode: 256}}
