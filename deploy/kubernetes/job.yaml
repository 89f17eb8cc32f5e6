# Runs one job on a cluster that exists for as long as the job does.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: boldcast-job
  labels: {app.kubernetes.io/component: job}
spec:
  entrypoint: boldcast run /data/job.yaml --out /data/results
  backoffLimit: 2  # each retry carries on from what is done
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # the operator makes the token
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 600}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        metadata:
          labels: {app.kubernetes.io/component: job}
        spec:
          restartPolicy: Never
          securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
          volumes: &volumes
            - {name: data, persistentVolumeClaim: {claimName: boldcast-data}}
          containers:
            - name: head
              image: boldcast
              env: &environment
                - {name: MLFLOW_TRACKING_URI, valueFrom: {secretKeyRef: {name: boldcast, key: mlflow-uri}}}
                - {name: MLFLOW_TRACKING_USERNAME, valueFrom: {secretKeyRef: {name: boldcast, key: mlflow-username}}}
                - {name: MLFLOW_TRACKING_PASSWORD, valueFrom: {secretKeyRef: {name: boldcast, key: mlflow-password}}}
                - {name: BOLDCAST_METRICS_HOST, value: 0.0.0.0}
                - {name: BOLDCAST_METRICS_PORT, value: "9464"}
              volumeMounts: &mounts
                - {name: data, mountPath: /data}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: job-metrics, containerPort: 9464}
              resources:
                limits: {cpu: "2", memory: 8Gi}
              startupProbe: &started {httpGet: {path: /api/healthz, port: 52365}, periodSeconds: 5, failureThreshold: 60}
              livenessProbe: &alive {httpGet: {path: /api/healthz, port: 52365}, timeoutSeconds: 10, failureThreshold: 30}
              readinessProbe: &ready {httpGet: {path: /api/healthz, port: 52365}, timeoutSeconds: 10}
    # A job plans for the workers that are there when it connects, so each group starts at its largest.
    # GPU workers are given up when idle, and come back when the job needs them.
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            securityContext: *user
            volumes: *volumes
            containers:
              - name: worker
                image: boldcast
                env: *environment
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "8", memory: 32Gi}
                startupProbe: *started
                livenessProbe: *alive
                readinessProbe: *ready
      - groupName: gpu
        replicas: 2
        minReplicas: 0
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            securityContext: *user
            volumes: *volumes
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: worker
                image: boldcast
                env: *environment
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
                startupProbe: *started
                livenessProbe: *alive
                readinessProbe: *ready
---
# The operator names each job's cluster at random, so Prometheus needs this steady address.
apiVersion: v1
kind: Service
metadata:
  name: boldcast-job-metrics
  labels: {app.kubernetes.io/component: job}
spec:
  selector: {app.kubernetes.io/component: job, ray.io/node-type: head}
  ports: [{name: job-metrics, port: 9464}]
