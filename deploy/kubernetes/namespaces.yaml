apiVersion: v1
kind: Namespace
metadata:
  name: fumehood
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Keep nothing else here: whoever may create a pod may mount every Secret and volume of its namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: fumehood-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
