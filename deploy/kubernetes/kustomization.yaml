# Name your server's image here, and the sandbox's in policy.toml. Then: kubectl apply -k deploy/kubernetes
# docs/operations/kubernetes.md explains each step.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

images:
  - name: fumehood-server
    newName: registry.example.com/fumehood-server
    newTag: "1"

resources:
  - namespaces.yaml
  - account.yaml
  - sandboxes.yaml
  - server.yaml

# The name gets a hash of the content, so applying a changed policy restarts the server.
configMapGenerator:
  - name: fumehood-policy
    namespace: fumehood
    files: [policy.toml]
