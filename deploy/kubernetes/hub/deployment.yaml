apiVersion: apps/v1
kind: Deployment
metadata:
  name: ndserve
spec:
  # Longer than the startup probe allows.
  progressDeadlineSeconds: 900
  template:
    spec:
      securityContext:
        # A new volume belongs to root. This lets the server's group write to it.
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: ndserve
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef:
                  name: ndserve-keys
                  key: hub-token
                  optional: true
          # Ten minutes, as the server answers no probe until its downloads are done.
          startupProbe:
            failureThreshold: 300
          volumeMounts:
            - name: hub-cache
              mountPath: /cache
      volumes:
        - name: hub-cache
          persistentVolumeClaim:
            claimName: ndserve-hub-cache
