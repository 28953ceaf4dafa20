# The server reaches a sandbox through the API server's exec, so a sandbox needs no traffic at all.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: fumehood-sandboxes
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# Above server.max_sandboxes in policy.toml, since a pod that is ending still counts.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: sandboxes
  namespace: fumehood-sandboxes
spec:
  hard:
    pods: "40"
    limits.memory: 100Gi
