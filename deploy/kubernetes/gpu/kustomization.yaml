apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
images:
  - name: ndserve
    newTag: cuda
patches:
  - path: deployment.yaml
  - path: no-autoscaler.yaml
