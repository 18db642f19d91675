# A pod with a third of a GPU. A device's compute is 5040, so 1/3 is 1680 and 1/7 is 720.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: third
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.aliquot
            capacity:
              requests:
                compute: "1680"
                memory: 8Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: example
spec:
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: third
  containers:
    - name: main
      image: busybox:stable
      command: [sh, -c, "trap exit TERM; env | grep -e ALIQUOT -e CUDA; sleep 86400 & wait"]
      resources:
        claims:
          - name: gpu
