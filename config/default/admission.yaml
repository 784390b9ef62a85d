# RBAC cannot tell one node's agent from another's, or Cilium's pods from the rest of their namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: meshpath-agent
  labels:
    app.kubernetes.io/name: meshpath
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [meshpath.io], apiVersions: ["*"], operations: ["*"], resources: [meshpathnodes, meshpathnodes/status]}
      - {apiGroups: [events.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [events]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == "system:serviceaccount:meshpath-system:meshpath-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"][0].orValue("")
  validations:
    - expression: |-
        variables.node != "" && (request.resource.resource == "events"
          ? object.regarding.kind == "MeshPathNode" && object.regarding.name == variables.node
          : request.?subResource.orValue("") == "status" && request.name == variables.node)
      message: an agent may write only the status and the Events of its own MeshPathNode
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: meshpath-agent
  labels:
    app.kubernetes.io/name: meshpath
spec:
  policyName: meshpath-agent
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: meshpath-operator
  labels:
    app.kubernetes.io/name: meshpath
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
  matchConditions:
    - name: operator
      expression: request.userInfo.username == "system:serviceaccount:meshpath-system:meshpath-operator"
  validations:
    - expression: oldObject.metadata.?labels["k8s-app"].orValue("") == "cilium"
      message: the operator may delete only Cilium's agents
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: meshpath-operator
  labels:
    app.kubernetes.io/name: meshpath
spec:
  policyName: meshpath-operator
  validationActions: [Deny]
