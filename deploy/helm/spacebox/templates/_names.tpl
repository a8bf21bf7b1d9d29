{{- define "spacebox.name" -}}
{{- ternary .Release.Name (printf "%s-spacebox" .Release.Name) (contains "spacebox" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "spacebox.repository" -}}
{{- required "set image.repository to where you pushed the image of deploy/Dockerfile" .Values.image.repository -}}
{{- end }}

{{- define "spacebox.image" -}}
{{ include "spacebox.repository" . }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "spacebox.labels" -}}
app.kubernetes.io/name: spacebox
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes a list: the root, and a component's name. */}}
{{- define "spacebox.selector" -}}
{{ include "spacebox.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}
