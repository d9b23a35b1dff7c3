apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ndserve
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: ndserve
  # No egress rule: the server calls nobody unless it is given --otlp-endpoint or hf://.
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              ndserve-client: "true"
        # For the namespaces of an ingress controller and of Prometheus.
        - namespaceSelector:
            matchLabels:
              ndserve-client: "true"
      ports:
        - port: http
