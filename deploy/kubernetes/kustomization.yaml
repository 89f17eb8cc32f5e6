# Needs the KubeRay operator, and the secret that docs/deployment.md describes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: boldcast
resources: [shared.yaml, job.yaml, service.yaml]
images:
  - {name: boldcast, newName: registry.example.org/boldcast, newTag: latest}  # where you pushed the image
