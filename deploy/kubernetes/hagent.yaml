apiVersion: v1
kind: Service
metadata:
  name: hagent
spec:
  clusterIP: None
  # Agents judge each other's health themselves, and must stay linked to a pod while it drains.
  publishNotReadyAddresses: true
  selector: { app: cssl, role: hagent }
  ports: [{ name: link, port: 7401 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hagent
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: cssl, role: hagent }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hagent
spec:
  replicas: 2
  # The other agents must find a new pod before an old one goes, and CoreDNS caches answers for 30 seconds.
  minReadySeconds: 40
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: cssl, role: hagent }
  template:
    metadata:
      labels: { app: cssl, role: hagent }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45 # longer than stop_timeout
      securityContext:
        runAsNonRoot: true
        fsGroup: 7400
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: hagent
          image: cssl
          command: [cssl-hagent, -c, /etc/cssl/config/cssl.conf, --workers, "2", --metrics, ":9400"]
          ports:
            - { name: link, containerPort: 7401 }
            - { name: metrics, containerPort: 9400 }
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
          livenessProbe: # not /healthz, which also fails while the agent is drained or lacks peers
            httpGet: { path: /metrics, port: metrics }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/cssl/config, readOnly: true }
            - { name: creds, mountPath: /etc/cssl/creds, readOnly: true }
            - { name: site, mountPath: /etc/cssl/tls, readOnly: true }
            - { name: state, mountPath: /var/lib/cssl }
      volumes:
        - { name: config, configMap: { name: cssl } }
        - { name: creds, secret: { secretName: hagent, defaultMode: 288 } } # 0440
        - { name: site, secret: { secretName: site, defaultMode: 288 } }
        - { name: state, emptyDir: {} }
