{{- $service := .Values.service }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "spacebox.name" . }}
  labels:
    {{- include "spacebox.labels" . | nindent 4 }}
  annotations: {{ toJson $service.annotations }}
spec:
  type: {{ $service.type }}
  selector:
    {{- include "spacebox.selector" (list . "control") | nindent 4 }}
  ports:
    - name: api
      port: {{ $service.apiPort }}
      targetPort: api
      {{- with $service.apiNodePort }}
      nodePort: {{ . }}
      {{- end }}
    - name: data-plane
      port: {{ $service.dataPlanePort }}
      targetPort: data-plane
      {{- with $service.dataPlaneNodePort }}
      nodePort: {{ . }}
      {{- end }}
