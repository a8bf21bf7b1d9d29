{{- $name := include "spacebox.name" . }}
{{- $selector := include "spacebox.selector" (list . "control") }}
{{- $service := printf "%s.%s" $name .Release.Namespace }}
{{- $hosts := list $name $service (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service) }}
{{- $hosts = concat $hosts (list .Values.settings.SPACE_ALLOWED_HOSTS .Values.control.settings.SPACE_ALLOWED_HOSTS) }}
{{- $public := dict }}
{{- with .Values.ingress }}
{{- if .enabled }}
{{- $_ := set $public "SPACE_PUBLIC_URL" (printf "%s://%s" (ternary "http" "https" (empty .tlsSecret)) .host) }}
{{- with .previewDomain }}{{ $_ := set $public "SPACE_PREVIEW_DOMAIN" . }}{{ end }}
{{- end }}
{{- end }}
{{- $fixed := dict
  "SPACE_LISTEN" "0.0.0.0:8080"
  "SPACE_DATA_PLANE_LISTEN" "0.0.0.0:8090"
  "SPACE_TLS" "off"
  "SPACE_ALLOWED_HOSTS" (join "," (compact $hosts))
  "SPACE_PLACEMENT" "kubernetes"
  "SPACE_KUBERNETES_NAME" $name
  "SPACE_KUBERNETES_CPU_OVERCOMMIT" .Values.reservations.cpuOvercommit
  "SPACE_KUBERNETES_SCHEDULE_SECONDS" .Values.reservations.scheduleSeconds }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-control
  labels:
    {{- $selector | nindent 4 }}
spec:
  replicas: {{ .Values.control.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
      annotations:
        spacebox.dev/reservation: {{ include "spacebox.reservation" . | sha256sum | quote }}
        {{- with .Values.control.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "spacebox.placement" (list . .Values.control) | nindent 6 }}
      {{- with .Values.control.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      serviceAccountName: {{ $name }}-control
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
      containers:
        - name: control
          args: [control]
          ports:
            - {name: api, containerPort: 8080}
            - {name: data-plane, containerPort: 8090}
          startupProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: api}
            periodSeconds: 3
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Until the nodes have stopped sending it new connections.
            preStop:
              sleep: {seconds: 3}
          {{- include "spacebox.controlContainer" . | nindent 10 }}
            {{- include "spacebox.variables" (list $public .Values.settings .Values.control.settings $fixed) | trim | nindent 12 }}
      volumes:
        {{- include "spacebox.controlVolumes" . | nindent 8 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-control
  labels:
    {{- $selector | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
