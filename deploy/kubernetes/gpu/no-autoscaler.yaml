# CPU use says nothing of how busy a GPU is.
$patch: delete
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: ndserve
