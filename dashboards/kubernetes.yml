# A GPU server with `cutap serve` beside it. Replace the image with your own, in which cutap's wheel is installed,
# and the server's command. The records are in a volume that both containers share, so the metrics outlive a crash
# of the server and take nothing from its /dev/shm. Both containers must run as the same user.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model-server
spec:
  replicas: 1
  selector:
    matchLabels: {app: model-server}
  template:
    metadata:
      labels: {app: model-server}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "19400"
    spec:
      containers:
        - name: server
          image: &image model-server:1
          command: [cutap, run, --listen, "off", --, python, serve.py]
          env:
            - {name: CUTAP_DIR, value: /run/cutap}
            - {name: CUTAP_WORKLOAD, value: model-server}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: cutap, mountPath: /run/cutap}
        - name: cutap
          image: *image
          command: [cutap, serve, --listen, "0.0.0.0:19400"]
          env:
            - {name: CUTAP_DIR, value: /run/cutap}
          ports:
            - {name: cutap, containerPort: 19400}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          volumeMounts:
            - {name: cutap, mountPath: /run/cutap}
      volumes:
        - name: cutap
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
---
# For the Prometheus Operator. Without it, leave this out: the annotations above do the same.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: model-server-cutap
spec:
  selector:
    matchLabels: {app: model-server}
  podMetricsEndpoints:
    - port: cutap
