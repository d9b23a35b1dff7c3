apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ndserve-hub-cache
spec:
  # The pods share it, and may be on different nodes.
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
