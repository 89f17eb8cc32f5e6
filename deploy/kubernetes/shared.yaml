# Studies, caches, pretrained models and results. Every pod sees it at /data.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: boldcast-data
  labels: {app.kubernetes.io/component: data}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 500Gi}
