apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - network-policy.yaml
labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: isolated-vllm
configMapGenerator:
  - name: partywall
    files:
      - partywall.toml
images:
  # Name the image that you built from deploy/Containerfile and pushed.
  - name: partywall
    newName: registry.example.com/partywall
    newTag: 0.2.1
