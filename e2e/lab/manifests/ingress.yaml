# The Service that the examples send names to. Only its address matters, so nothing stands behind it.
apiVersion: v1
kind: Namespace
metadata: {name: ingress-nginx}
---
apiVersion: v1
kind: Service
metadata: {name: ingress-nginx-controller, namespace: ingress-nginx}
spec: {clusterIP: 10.43.0.80, ports: [{name: http, port: 80}]}
