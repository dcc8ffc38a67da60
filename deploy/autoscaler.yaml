# The metric reaches the autoscaler through Prometheus and prometheus-adapter: see docs/fleet.md.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: podbake
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: podbake
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric:
          name: podbake_pages_queued
        target:
          type: AverageValue
          averageValue: "32"
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 0
      policies:
        - type: Pods
          value: 8
          periodSeconds: 15
    scaleDown:
      stabilizationWindowSeconds: 300
