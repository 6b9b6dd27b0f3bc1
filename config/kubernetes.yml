# Build the image with `docker build -t REGISTRY/idemtoken:0.5.0 .`, and make a Secret with store-url and orders-key.
apiVersion: apps/v1
kind: Deployment
metadata: { name: idemtoken }
spec:
  replicas: 2
  selector: { matchLabels: { app: idemtoken } }
  template:
    metadata: { labels: { app: idemtoken } }
    spec:
      containers:
        - name: idemtoken
          image: REGISTRY/idemtoken:0.5.0
          env:
            - { name: IDEMTOKEN__STORE__URL, valueFrom: { secretKeyRef: { name: idemtoken, key: store-url } } }
            - { name: IDEMTOKEN__AUTH__CLIENTS__ORDERS__KEY, valueFrom: { secretKeyRef: { name: idemtoken, key: orders-key } } }
            - { name: IDEMTOKEN__STORE__REQUIRE_DURABLE, value: "true" }
            - { name: IDEMTOKEN__STORE__MIN_REPLICAS, value: "1" } # as many as your Redis has
            - { name: IDEMTOKEN__SERVER__SHUTDOWN_DELAY, value: 5s }
          livenessProbe: { httpGet: { path: /healthz, port: 8080 }, initialDelaySeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: 8080 }, periodSeconds: 3, timeoutSeconds: 3 }
          resources: { requests: { cpu: 250m, memory: 64Mi }, limits: { memory: 256Mi } }
          securityContext: { runAsNonRoot: true, readOnlyRootFilesystem: true }
---
apiVersion: v1
kind: Service
metadata: { name: idemtoken }
spec:
  selector: { app: idemtoken }
  ports: [{ port: 8080 }]
