apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ndserve
spec:
  egress:
    # The cluster's DNS.
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kube-system
      ports:
        - port: 53
          protocol: UDP
        - port: 53
          protocol: TCP
    # A policy cannot name a host, and the hub's addresses change. So this is HTTPS to every public
    # address.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock:
            cidr: 2000::/3
      ports:
        - port: 443
          protocol: TCP
