apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: ndserve
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: ndserve
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          # Of the one core requested. A small model keeps one thread busy and never fills two.
          averageUtilization: 70
