# Serves the model formats `dl4j` and `onnx` in one namespace. See docs/deployment.md.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: ndserve
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - name: dl4j
      version: "1"
      autoSelect: true
      priority: 1
    # Only for a service that names this runtime, since others claim the format too.
    - name: onnx
      version: "1"
      autoSelect: false
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: ndserve:cpu
      # A flag wins over the NDSERVE_PORT that a Service named ndserve would set.
      args: [serve, /mnt/models, "--name={{.Name}}", --port=8080, --log-format=json]
      env:
        # By the sum in docs/operations.md, these keep one model within the memory limit below.
        - name: NDSERVE_MAX_BODY_BYTES
          value: 64MiB
        - name: NDSERVE_MAX_QUEUE_BYTES
          value: 256MiB
        - name: NDSERVE_MAX_RUN_BYTES
          value: 512MiB
        - name: NDSERVE_MAX_PIXELS
          value: "50000000"
        - name: NDSERVE_MAX_LIST_VALUES
          value: "4000000"
      # KServe's own probe only opens the port, which it does before the model has loaded.
      readinessProbe:
        httpGet:
          path: /v2/health/ready
          port: 8080
        periodSeconds: 5
        timeoutSeconds: 4
      resources:
        requests:
          cpu: "1"
          memory: 4Gi
        limits:
          cpu: "2"
          memory: 6Gi
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        # It holds the copy of the weights.
        - name: tmp
          mountPath: /tmp
  volumes:
    - name: tmp
      emptyDir:
        sizeLimit: 8Gi
