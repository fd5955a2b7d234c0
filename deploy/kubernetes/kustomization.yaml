# kubectl apply -k deploy/kubernetes; see docs/reference/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - disruption-budget.yaml
  - follower.yaml
  # Takes OTLP and JSON turns over HTTP. It needs RECEIVE_TOKEN in the Secret named evalstream.
  # - receive.yaml
  # Sends results on. It needs `exports` in evalstream.yaml.
  # - export.yaml
  # The live view. It needs UI_TOKEN in that Secret.
  # - ui.yaml
# Each of these needs its operator in the cluster.
# components:
#   - prometheus-operator
#   - keda
images:
  # Where you pushed the image that deploy/Dockerfile builds.
  - {name: evalstream, newName: evalstream, newTag: 0.2.0}
# The name ends in a hash of the file, so a changed config rolls the workers.
configMapGenerator:
  - name: evalstream
    files: [evalstream.yaml]
