apiVersion: v1
kind: ServiceAccount
metadata:
  name: fumehood
  namespace: fumehood
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fumehood
  namespace: fumehood-sandboxes
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
  # A WebSocket opens with a GET, and from Kubernetes 1.35 on it needs `create` too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # For `fumehood doctor`.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fumehood
  namespace: fumehood-sandboxes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fumehood}
subjects:
  - {kind: ServiceAccount, name: fumehood, namespace: fumehood}
