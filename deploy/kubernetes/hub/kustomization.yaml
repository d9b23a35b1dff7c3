# Lets the pods download hf:// models, and keeps those on the claim ndserve-hub-cache.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - claim.yaml
patches:
  - path: deployment.yaml
  - path: network-policy.yaml
