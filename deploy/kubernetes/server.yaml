apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fumehood-home
  namespace: fumehood
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 160Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fumehood
  namespace: fumehood
spec:
  # One FUMEHOOD_HOME takes one server process, so the old one must end before the new one starts.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: fumehood}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fumehood}
    spec:
      serviceAccountName: fumehood
      # With a lasting name, the server knows on another node that what is left over was its own.
      hostname: fumehood-server
      # Otherwise the Service would set variables such as FUMEHOOD_PORT.
      enableServiceLinks: false
      # Keep it longer than server.drain_timeout in policy.toml.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: fumehood-server
          # A pod cannot set ulimits, and a runtime may allow only 1024 open files until asked for more.
          command: [sh, -c, 'ulimit -n "$(ulimit -Hn)"; exec fumehood serve --host 0.0.0.0']
          env:
            - {name: FUMEHOOD_POLICY, value: /etc/fumehood/policy.toml}
            # A folder inside the volume, whose top belongs to root.
            - {name: FUMEHOOD_HOME, value: /var/lib/fumehood/home}
          envFrom:
            # FUMEHOOD_MODEL, OPENAI_BASE_URL, OPENAI_API_KEY, and whatever the policy reads as ${NAME}.
            - secretRef: {name: fumehood, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          # The first sandbox may have to wait for its image.
          startupProbe:
            httpGet: {path: /v1/health, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          # Health is a 503 while new sandboxes fail to start. Open ones still work then, so this probe
          # is patient, and the next does not ask: a restart would end them.
          readinessProbe:
            httpGet: {path: /v1/health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 30
          livenessProbe:
            tcpSocket: {port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/fumehood}
            - {name: policy, mountPath: /etc/fumehood, readOnly: true}
            - {name: cache, mountPath: /var/cache/fumehood}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: home
          persistentVolumeClaim: {claimName: fumehood-home}
        - name: policy
          configMap: {name: fumehood-policy}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: fumehood
  namespace: fumehood
spec:
  selector: {app.kubernetes.io/name: fumehood}
  ports:
    - {name: http, port: 80, targetPort: http}
