{{- $name := include "spacebox.name" . }}
{{- $selector := include "spacebox.selector" (list . "worker") }}
{{- $worker := .Values.worker }}
{{- $fixed := dict
  "SPACE_HOME" $worker.home
  "SPACE_CACHE" $worker.cache
  "SPACE_CGROUP_PARENT" "/"
  "SPACE_CONTROL_URL" ($worker.controlUrl | default (printf "http://%s.%s.svc:%d" $name .Release.Namespace (int .Values.service.apiPort)))
  "SPACE_JOIN_TOKEN_FILE" "/run/spacebox-join/token"
  "SPACE_WORKER_NAME" "$(NODE_NAME)"
  "SPACE_WORKER_LISTEN" "0.0.0.0:8443"
  "SPACE_WORKER_ADDRESS" "$(POD_IP):8443" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}-worker
  labels:
    {{- $selector | nindent 4 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ $worker.maxUnavailable }}}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
      annotations: {{ toJson $worker.podAnnotations }}
    spec:
      {{- include "spacebox.placement" (list . $worker) | nindent 6 }}
      {{- with $worker.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      serviceAccountName: {{ $name }}-none
      automountServiceAccountToken: false
      # Sandboxes would end with a pid namespace of the pod's own.
      hostPID: true
      containers:
        - name: worker
          image: {{ include "spacebox.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [worker]
          resources: {{ toJson $worker.resources }}
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0}
          # The usual one would be made in the node's /dev.
          terminationMessagePath: /run/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: worker, containerPort: 8443}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- include "spacebox.variables" (list .Values.settings $worker.settings $fixed) | trim | nindent 12 }}
          # With an empty cache, set-up first builds the system template.
          startupProbe:
            tcpSocket: {port: worker}
            periodSeconds: 1
            failureThreshold: 3600
          readinessProbe:
            exec:
              command: [test, -e, {{ printf "%s/run/ready" $worker.home | quote }}]
            periodSeconds: 3
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: worker}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts:
            # Each sandbox's network namespace is a mount there, which has to outlive the pod.
            - {name: home, mountPath: {{ quote $worker.home }}, mountPropagation: Bidirectional}
            - {name: cache, mountPath: {{ quote $worker.cache }}}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            # A container's own /dev lacks the loop devices that are made after its start.
            - {name: devices, mountPath: /dev}
            - {name: join, mountPath: /run/spacebox-join, readOnly: true}
      volumes:
        - name: home
          hostPath: {path: {{ quote $worker.home }}, type: DirectoryOrCreate}
        - name: cache
          hostPath: {path: {{ quote $worker.cache }}, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: devices
          hostPath: {path: /dev, type: Directory}
        - name: join
          secret:
            secretName: {{ $name }}-join
            defaultMode: 0400
            # The pod then waits for the first token. A running one would learn of it a minute late.
            items: [{key: token, path: token}]
---
# Control keeps a short-lived join token in it.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-join
  labels:
    {{- $selector | nindent 4 }}
type: Opaque
