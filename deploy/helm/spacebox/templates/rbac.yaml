{{- $name := include "spacebox.name" . }}
{{- $labels := include "spacebox.labels" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-control
  labels:
    {{- $labels | nindent 4 }}
  annotations: {{ toJson .Values.control.serviceAccountAnnotations }}
---
# For workers and reservation pods. It has no rights.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-none
  labels:
    {{- $labels | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-control
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-join]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-control
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-control}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-control, namespace: {{ quote .Release.Namespace }}}
