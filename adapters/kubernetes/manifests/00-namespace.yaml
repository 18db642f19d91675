apiVersion: v1
kind: Namespace
metadata:
  name: aliquot
  labels:
    # The driver mounts folders of the node, which the stricter levels forbid.
    pod-security.kubernetes.io/enforce: privileged
