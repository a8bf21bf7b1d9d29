# The pattern of the reservation pods, and their owner.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "spacebox.name" . }}
  labels:
    {{- include "spacebox.labels" . | nindent 4 }}
data:
  pod.json: {{ include "spacebox.reservation" . | fromYaml | toJson | quote }}
