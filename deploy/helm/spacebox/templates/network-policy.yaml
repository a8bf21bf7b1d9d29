{{- if .Values.networkPolicy.enabled }}
{{- $name := include "spacebox.name" . }}
{{- $control := include "spacebox.selector" (list . "control") }}
{{- $worker := include "spacebox.selector" (list . "worker") }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-control
  labels:
    {{- $control | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- $control | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: api}, {port: data-plane}]
      {{- with .Values.networkPolicy.clients }}
      from:
        - podSelector:
            matchLabels:
              {{- $worker | nindent 14 }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-worker
  labels:
    {{- $worker | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- $worker | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: worker}]
      from:
        - podSelector:
            matchLabels:
              {{- $control | nindent 14 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-reservations
  labels:
    {{- include "spacebox.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {spacebox.dev/reserves: {{ $name }}}
  policyTypes: [Ingress, Egress]
{{- end }}
