{{- with .Values.ingress }}
{{- if .enabled }}
{{- $hosts := list (required "set ingress.host" .host) }}
{{- with .previewDomain }}{{ $hosts = append $hosts (printf "*.%s" .) }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "spacebox.name" $ }}
  labels:
    {{- include "spacebox.labels" $ | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - secretName: {{ quote . }}
      hosts: {{ toJson $hosts }}
  {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "spacebox.name" $ }}
                port: {name: api}
    {{- end }}
{{- end }}
{{- end }}
