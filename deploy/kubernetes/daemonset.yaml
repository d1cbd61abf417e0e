# `vmdiag watch` on every GPU node. Build the image from the Dockerfile here, and name it below.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: vmdiag
  labels:
    app.kubernetes.io/name: vmdiag
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: vmdiag
  template:
    metadata:
      labels:
        app.kubernetes.io/name: vmdiag
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # A NIC's counters can be read only from its own network namespace.
      hostNetwork: true
      automountServiceAccountToken: false
      # NVIDIA's runtime mounts NVML. Drop this line where it is the default runtime.
      runtimeClassName: nvidia
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: vmdiag
          image: vmdiag:0.1.0
          args: [watch, --listen, "[$(HOST_IP)]:9464", --autopilot]
          env:
            # Sees all GPUs without requesting any, so that none is kept from jobs.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          ports:
            - {name: metrics, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            # For /dev/kmsg, and config space past byte 64.
            privileged: true
            readOnlyRootFilesystem: true
