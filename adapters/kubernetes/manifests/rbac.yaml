apiVersion: v1
kind: ServiceAccount
metadata:
  name: aliquot-dra
  namespace: aliquot
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aliquot-dra
rules:
  # Publish the node's devices, and see when the kubelet removes them.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, delete]
  # Read what the scheduler allocated, and to which pods.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # Read a namespace's queue, and the UID of the node that owns the slices.
  - apiGroups: [""]
    resources: [namespaces, nodes]
    verbs: [get]
  # Annotate a pod whose turn has come. Delete a preempted one that a disruption budget would keep.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  # Evict a preempted pod, and say why.
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aliquot-dra
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: aliquot-dra
subjects:
  - kind: ServiceAccount
    name: aliquot-dra
    namespace: aliquot
---
# RBAC cannot tell nodes or fields apart. This narrows each driver's writes to its own node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: aliquot-dra-own-node
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: ["", resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [pods, resourceslices]
  matchConditions:
    - name: driver
      expression: request.userInfo.username == "system:serviceaccount:aliquot:aliquot-dra"
  variables:
    - name: spec
      expression: 'dyn(request.operation == "CREATE" ? object : oldObject).spec'
    - name: node
      expression: request.userInfo.extra["authentication.kubernetes.io/node-name"][0]
  validations:
    - expression: variables.spec.?nodeName.orValue("") == variables.node
      message: the Aliquot driver may only act on its own node
    - expression: >-
        request.resource.resource == "pods"
          ? has(variables.spec.resourceClaims) : variables.spec.driver == "gpu.aliquot"
      message: the Aliquot driver may only act on its own slices and on pods with claims
    - expression: >-
        request.operation != "UPDATE" ||
          (object.spec == oldObject.spec && object.metadata.?labels == oldObject.metadata.?labels)
      message: the Aliquot driver may not change a pod's spec or labels
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: aliquot-dra-own-node
spec:
  policyName: aliquot-dra-own-node
  validationActions: [Deny]
