apiVersion: v1
kind: Service
metadata:
  name: ndserve
spec:
  selector:
    app.kubernetes.io/name: ndserve
  ports:
    - name: http
      port: 8080
      targetPort: http
