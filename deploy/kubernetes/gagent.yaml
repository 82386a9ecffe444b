apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local # keeps the clients' addresses
  selector: { app: cssl, role: gagent }
  ports: [{ name: https, port: 443, targetPort: https }]
---
apiVersion: v1
kind: Service
metadata:
  name: gagent
spec:
  clusterIP: None
  # Agents judge each other's health themselves, and must stay linked to a pod while it drains.
  publishNotReadyAddresses: true
  selector: { app: cssl, role: gagent }
  ports: [{ name: link, port: 7400 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gagent
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: cssl, role: gagent }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gagent
spec:
  replicas: 2
  # The other agents must find a new pod before an old one goes, and CoreDNS caches answers for 30 seconds.
  minReadySeconds: 40
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: cssl, role: gagent }
  template:
    metadata:
      labels: { app: cssl, role: gagent }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45 # longer than stop_timeout
      securityContext:
        runAsNonRoot: true
        fsGroup: 7400
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gagent
          image: cssl
          command: [cssl-gagent, -c, /etc/cssl/config/cssl.conf, --workers, "2", --metrics, ":9400"]
          ports:
            - { name: https, containerPort: 8443 }
            - { name: link, containerPort: 7400 }
            - { name: metrics, containerPort: 9400 }
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
          livenessProbe: # not /healthz, which also fails while the agent is drained or lacks peers
            httpGet: { path: /metrics, port: metrics }
            timeoutSeconds: 5
          lifecycle:
            preStop: # clients keep coming until the load balancer has heard that this pod is leaving
              exec: { command: [sleep, "10"] }
          resources:
            requests: { cpu: 500m, memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/cssl/config, readOnly: true }
            - { name: creds, mountPath: /etc/cssl/creds, readOnly: true }
            - { name: state, mountPath: /var/lib/cssl }
      volumes:
        - { name: config, configMap: { name: cssl } }
        - { name: creds, secret: { secretName: gagent, defaultMode: 288 } } # 0440
        - { name: state, emptyDir: {} }
