# Set the image, create the secret `podbake` with the key `token`, then: kubectl apply -f deploy/
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podbake
spec:
  # No `replicas`: the autoscaler holds the floor, and applying this again must not undo it.
  selector:
    matchLabels:
      app.kubernetes.io/name: podbake
  strategy:
    type: RollingUpdate
    # Replace a pod in place: a cluster seldom has a GPU to spare for an extra one.
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  progressDeadlineSeconds: 1800
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podbake
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
        prometheus.io/path: /metrics
    spec:
      automountServiceAccountToken: false
      # A Service called podbake would otherwise set PODBAKE_PORT in every pod.
      enableServiceLinks: false
      # Longer than the pod's drain after SIGTERM.
      terminationGracePeriodSeconds: 150
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: pod
          image: registry.example.com/podbake/vllm-ocr:1
          ports:
            - name: http
              containerPort: 8000
          env:
            - name: PODBAKE_API_TOKEN
              valueFrom:
                secretKeyRef:
                  name: podbake
                  key: token
            # Surya's weights have a licence of their own. Read it, then make this "true".
            - name: PODBAKE_SURYA_ACCEPT_LICENSE
              value: "false"
            - name: PODBAKE_VLLM_MODEL
              value: datalab-to/surya-ocr-2
            - name: PODBAKE_VLLM_PRELOAD
              value: "true"
          resources:
            requests:
              cpu: "4"
              memory: 16Gi
            limits:
              nvidia.com/gpu: 1
          # A boot has 15 minutes to become ready, as in `podbake fleet`.
          startupProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /cache
            - name: tmp
              mountPath: /tmp
            - name: shared-memory
              mountPath: /dev/shm
      volumes:
        - name: data
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: shared-memory
          emptyDir:
            medium: Memory
            sizeLimit: 8Gi
