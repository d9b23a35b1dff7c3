apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ndserve
spec:
  maxUnavailable: 1
  # A pod whose models cannot load must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ndserve
