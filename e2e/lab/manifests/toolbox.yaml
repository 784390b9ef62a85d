# An ordinary pod on each node, with this machine's programs and the lab's tools in it.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: toolbox, namespace: default}
spec:
  selector: {matchLabels: {app: toolbox}}
  template:
    metadata: {labels: {app: toolbox}}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 0
      containers:
        - name: toolbox
          image: lab.invalid/toolbox:1
          env: [{name: PATH, value: "@STATE@/bin:/usr/sbin:/usr/bin"}]
          volumeMounts:
            - {name: usr, mountPath: /usr, readOnly: true}
            - {name: tools, mountPath: "@CACHE@/tools", readOnly: true}
            - {name: bin, mountPath: "@STATE@/bin", readOnly: true}
      volumes:
        - {name: usr, hostPath: {path: /usr}}
        - {name: tools, hostPath: {path: "@CACHE@/tools"}}
        - {name: bin, hostPath: {path: "@STATE@/bin"}}
