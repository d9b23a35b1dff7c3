apiVersion: apps/v1
kind: Deployment
metadata:
  name: ndserve
spec:
  # No replicas: the autoscaler owns the count, and each apply would reset it.
  selector:
    matchLabels:
      app.kubernetes.io/name: ndserve
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ndserve
    spec:
      # A Service named ndserve would otherwise set NDSERVE_PORT=tcp://..., which is read as --port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The preStop sleep, then the drain, then time to exit.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: ndserve
      containers:
        - name: ndserve
          image: ndserve:cpu
          args: [serve]
          env:
            - name: NDSERVE_API_KEY
              valueFrom:
                secretKeyRef:
                  name: ndserve-keys
                  key: api-key
            - name: NDSERVE_ADMIN_KEY
              valueFrom:
                secretKeyRef:
                  name: ndserve-keys
                  key: admin-key
                  optional: true
            - name: NDSERVE_LOG_FORMAT
              value: json
            # Shorter than the drain, so that a request in hand at SIGTERM gets its answer.
            - name: NDSERVE_DEADLINE_SECONDS
              value: "20"
            - name: NDSERVE_DRAIN_SECONDS
              value: "25"
            # By the sum in docs/operations.md, these keep three models within the memory limit below.
            - name: NDSERVE_MAX_BODY_BYTES
              value: "67108864" # 64 MiB
            - name: NDSERVE_MAX_QUEUE_BYTES
              value: "268435456" # 256 MiB
            - name: NDSERVE_MAX_RUN_BYTES
              value: "536870912" # 512 MiB
            - name: NDSERVE_MAX_PIXELS
              value: "50000000"
            - name: NDSERVE_MAX_LIST_VALUES
              value: "4000000"
          ports:
            - name: http
              containerPort: 8080
          resources:
            requests:
              cpu: "1"
              memory: 4Gi
            limits:
              # ndserve sizes its thread pools from this.
              cpu: "2"
              memory: 12Gi
          # Live answers while models load, so a large model needs no longer allowance here.
          startupProbe:
            httpGet:
              path: /v2/health/live
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet:
              path: /v2/health/live
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /v2/health/ready
              port: http
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: 3
          lifecycle:
            # SIGTERM closes the listener, so it must wait until no node routes here any more.
            preStop:
              sleep:
                seconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # It holds the copies of weights, and the notes of several workers.
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir:
            sizeLimit: 8Gi
