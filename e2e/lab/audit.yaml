# Every request of MeshPath's own service accounts, and no other.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: Metadata, userGroups: ["system:serviceaccounts:meshpath-system"]}
