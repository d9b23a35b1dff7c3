apiVersion: apps/v1
kind: Deployment
metadata:
  name: ndserve
spec:
  replicas: 2
  strategy:
    # A surge would wait for a spare GPU.
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    spec:
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: ndserve
          env:
            - name: NDSERVE_DEVICE
              value: cuda
          resources:
            requests:
              memory: 8Gi
            limits:
              # CUDA's libraries are not in the sum.
              memory: 16Gi
              nvidia.com/gpu: 1
