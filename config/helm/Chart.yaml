apiVersion: v2
name: meshpath
description: Keeps a mesh VPN on Kubernetes nodes fast, and reports what it observes
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
