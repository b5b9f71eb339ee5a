apiVersion: apps/v1
kind: Deployment
metadata:
  name: llm
  labels:
    app.kubernetes.io/name: llm
spec:
  replicas: 1
  progressDeadlineSeconds: 3600 # a first start downloads the weights
  strategy:
    rollingUpdate: # an extra pod would wait for ever for a spare GPU
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: llm
  template:
    metadata:
      labels:
        app.kubernetes.io/name: llm
    spec:
      # Otherwise a Service named sidecar or vllm sets SIDECAR_PORT or VLLM_PORT to tcp://...
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The preStop pause, then the drain, then time for the engine to stop.
      terminationGracePeriodSeconds: 335
      initContainers:
        # An init container that always restarts runs for the pod's whole life, and gets its
        # SIGTERM only after the sidecar has exited. So open streams keep their engine.
        - name: engine
          restartPolicy: Always
          image: set-by-an-overlay
          env:
            - name: ENGINE_API_KEY
              valueFrom:
                secretKeyRef:
                  name: engine
                  key: api-key
            - name: HF_HOME
              value: /models
          resources:
            limits:
              nvidia.com/gpu: 1
          volumeMounts:
            - name: models
              mountPath: /models
            - name: shm
              mountPath: /dev/shm
      containers:
        - name: sidecar
          image: effort-sidecar
          args: [serve, --config, /etc/sidecar/sidecar.toml]
          env:
            - name: SIDECAR_HOST
              value: 0.0.0.0
            - name: SIDECAR_PORT
              value: "8100"
            - name: SIDECAR_DRAIN
              value: "300"
          ports:
            - name: http
              containerPort: 8100
          startupProbe:
            httpGet:
              path: /sidecar/healthz
              port: http
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet:
              path: /sidecar/healthz
              port: http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /sidecar/readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop:
              sleep:
                seconds: 5 # new connections still arrive until every node has dropped the pod
          # docs/deployment.md derives these from the measurements.
          resources:
            requests:
              cpu: 500m
              memory: 128Mi
            limits:
              memory: 3Gi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: config
              mountPath: /etc/sidecar
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: sidecar
        - name: models # use a PersistentVolumeClaim to keep the weights between pods
          emptyDir: {}
        - name: shm
          emptyDir:
            medium: Memory
