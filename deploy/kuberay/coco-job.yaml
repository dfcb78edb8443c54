# MS-GAN on COCO: 16 GPUs on four pre-emptible nodes, and a separate group that only scores.
# It needs KubeRay 1.6 or newer, storage.yaml, prepared shards in /data/coco, and the image in a registry that the
# cluster can pull from.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: t2igan-coco
spec:
  entrypoint: >-
    exec t2igan train msgan-coco --data /data/coco --out /data/runs/msgan-coco
    --set train.workers=16 --set train.min_workers=4
    --set eval.replicas=2 --set eval.gpus=0.5 --set eval.resource=scoring
  runtimeEnvYAML: |
    env_vars: {RAY_JOB_STOP_WAIT_TIME_S: "300"}
  backoffLimit: 10  # If the head is lost, the same command goes on from the last checkpoint.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}  # KubeRay makes the token, and keeps it in a secret.
    headGroupSpec:  # Keep the head on a node that is not pre-emptible.
      rayStartParams: {num-cpus: "0"}
      template:
        metadata:
          labels: {app.kubernetes.io/part-of: t2igan}
        spec:
          securityContext: &security {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
          volumes: &volumes
            - {name: data, persistentVolumeClaim: {claimName: t2igan-data}}
          containers:
            - name: ray
              image: &image t2igan:0.2.0
              env: &environment
                - {name: HF_HOME, value: /data/cache/huggingface}
                - {name: TORCH_HOME, value: /data/cache/torch}
                - {name: T2IGAN_METRICS_HOST, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
                - {name: T2IGAN_METRICS_PORT, value: "9464"}
                - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "300"}  # Ray's 30 can be too short for a save.
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: t2igan, containerPort: 9464}
              volumeMounts: &mounts
                - {name: data, mountPath: /data}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: training
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            terminationGracePeriodSeconds: 330  # Longer than the drain, in which the run saves.
            securityContext: *security
            volumes: *volumes
            containers:
              - name: ray
                image: *image
                env: *environment
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "4"}
      - groupName: scoring
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        # A trainer needs a Ray CPU and a replica does not, so this group gets only replicas.
        rayStartParams: {num-cpus: "0", resources: '"{\"scoring\": 1}"'}
        template:
          spec:
            securityContext: *security
            volumes: *volumes
            containers:
              - name: ray
                image: *image
                env: *environment
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
