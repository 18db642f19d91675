apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: aliquot-dra
  namespace: aliquot
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: aliquot-dra
  template:
    metadata:
      labels:
        app.kubernetes.io/name: aliquot-dra
    spec:
      serviceAccountName: aliquot-dra
      priorityClassName: system-node-critical
      nodeSelector:
        gpu.aliquot/enabled: "true"
      # Pods cannot leave a tainted or draining node without the driver.
      tolerations:
        - operator: Exists
      containers:
        - name: driver
          image: localhost/aliquot-dra:0.1.0
          args:
            - --node=$(NODE_NAME)
            - --cgroup-dir=/host/cgroup
            # On NVIDIA nodes, after `nvidia-ctk cdi generate`, add:
            # - --device-cdi-kind=nvidia.com/gpu
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
            limits:
              memory: 128Mi
          # The daemon and the kubelet's folders want user 0, but no capability.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: aliquot
              mountPath: /var/lib/aliquot
              readOnly: true
            - name: registry
              mountPath: /var/lib/kubelet/plugins_registry
            - name: plugin
              mountPath: /var/lib/kubelet/plugins/gpu.aliquot
            - name: cdi
              mountPath: /var/run/cdi
            - name: cgroup
              mountPath: /host/cgroup
              readOnly: true
              recursiveReadOnly: IfPossible
      volumes:
        - name: aliquot
          hostPath: { path: /var/lib/aliquot, type: Directory }
        - name: registry
          hostPath: { path: /var/lib/kubelet/plugins_registry, type: Directory }
        - name: plugin
          hostPath: { path: /var/lib/kubelet/plugins/gpu.aliquot, type: DirectoryOrCreate }
        - name: cdi
          hostPath: { path: /var/run/cdi, type: DirectoryOrCreate }
        - name: cgroup
          hostPath: { path: /sys/fs/cgroup, type: Directory }
