{{- $name := include "spacebox.name" . }}
{{- define "spacebox.cleanup" -}}
name: {{ include "spacebox.name" . }}-cleanup
labels:
  {{- include "spacebox.selector" (list . "cleanup") | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
# Once control is gone, nothing else would take its finalizer off the reservation pods.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "spacebox.cleanup" . | nindent 2 }}
spec:
  backoffLimit: 2
  template:
    spec:
      {{- include "spacebox.placement" (list . .Values.control) | nindent 6 }}
      restartPolicy: Never
      serviceAccountName: {{ $name }}-cleanup
      containers:
        - name: cleanup
          image: {{ include "spacebox.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          resources: {{ toJson .Values.control.resources }}
          securityContext:
            {{- include "spacebox.unprivileged" . | nindent 12 }}
          command: [/opt/spacebox/bin/python, -m, spacebox.control.placement.pods, {{ $name }}]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "spacebox.cleanup" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "spacebox.cleanup" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "spacebox.cleanup" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-cleanup}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-cleanup, namespace: {{ quote .Release.Namespace }}}
