# kubectl apply -k deploy/kubernetes, once the secrets exist; docs/deployment.md shows how.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cssl
resources: [config.yaml, gagent.yaml, hagent.yaml, dagent.yaml]
images:
  - name: cssl
    newName: registry.example.com/cssl # built from deploy/Dockerfile
    newTag: 0.2.0
