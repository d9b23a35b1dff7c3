# Serves and watches the repository on the claim ndserve-models, in place of the examples.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: deployment.yaml
