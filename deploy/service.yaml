apiVersion: v1
kind: Service
metadata:
  name: podbake
spec:
  selector:
    app.kubernetes.io/name: podbake
  # A job lives on the pod that took it, so its client must poll that one.
  sessionAffinity: ClientIP
  ports:
    - name: http
      port: 8000
      targetPort: http
