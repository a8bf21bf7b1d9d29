{{- $selector := include "spacebox.selector" (list . "migration") }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "spacebox.name" . }}-migration
  labels:
    {{- $selector | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
    spec:
      {{- include "spacebox.placement" (list . .Values.control) | nindent 6 }}
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: migration
          args: [migrate]
          {{- include "spacebox.controlContainer" . | nindent 10 }}
      volumes:
        {{- include "spacebox.controlVolumes" . | nindent 8 }}
