apiVersion: apps/v1
kind: Deployment
metadata:
  name: ndserve
spec:
  template:
    spec:
      containers:
        - name: ndserve
          args: [serve, /models, --watch]
          volumeMounts:
            - name: models
              mountPath: /models
              readOnly: true
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: ndserve-models
            readOnly: true
