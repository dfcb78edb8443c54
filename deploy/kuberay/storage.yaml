# Shards, runs and pretrained weights. Every pod mounts it, so the storage class must allow ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: t2igan-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 200Gi
