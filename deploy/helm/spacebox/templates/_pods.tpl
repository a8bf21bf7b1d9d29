{{/* Takes a list: the root, and the values of control or of the workers. */}}
{{- define "spacebox.placement" -}}
{{- $nodes := dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64" -}}
nodeSelector: {{ merge $nodes (last .).nodeSelector | toJson }}
tolerations: {{ (last .).tolerations | toJson }}
enableServiceLinks: false
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes maps of variables, of which the later win. */}}
{{- define "spacebox.variables" -}}
{{- $all := dict }}
{{- range . }}{{ range $name, $value := . }}{{ $_ := set $all $name $value }}{{ end }}{{ end }}
{{- range $name, $value := $all }}
- name: {{ $name }}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
{{- end }}
{{- end }}

{{- define "spacebox.unprivileged" -}}
runAsNonRoot: true
runAsUser: 60700
runAsGroup: 60700
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* What the containers of control and of the migration share. It ends inside the list `env`. */}}
{{- define "spacebox.controlContainer" -}}
{{- $secret := required "set existingSecret to the name of a Secret with SPACE_DATABASE_URL, SPACE_BLOB_URL and SPACE_MASTER_KEY" .Values.existingSecret -}}
image: {{ include "spacebox.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ toJson .Values.control.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- include "spacebox.unprivileged" . | nindent 2 }}
volumeMounts:
  - {name: home, mountPath: /var/lib/spacebox}
  - {name: tmp, mountPath: /tmp}
envFrom:
  - secretRef: {name: {{ quote $secret }}}
env:
  {{- /* By name too, so that a pod does not start if one is missing. */}}
  {{- range list "SPACE_DATABASE_URL" "SPACE_BLOB_URL" "SPACE_MASTER_KEY" }}
  - name: {{ . }}
    valueFrom:
      secretKeyRef: {name: {{ quote $secret }}, key: {{ . }}}
  {{- end }}
{{- end }}

{{- define "spacebox.controlVolumes" -}}
- {name: home, emptyDir: {}}
- {name: tmp, emptyDir: {}}
{{- end }}

{{/* The image is the workers' own, so a node has nothing more to pull. */}}
{{- define "spacebox.reservation" -}}
{{ include "spacebox.placement" (list . .Values.worker) }}
{{- with .Values.reservations.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
serviceAccountName: {{ include "spacebox.name" . }}-none
automountServiceAccountToken: false
terminationGracePeriodSeconds: 1
containers:
  - name: reservation
    image: {{ include "spacebox.image" . | quote }}
    imagePullPolicy: {{ ternary "Never" "IfNotPresent" (eq .Values.image.pullPolicy "Never") }}
    command: [sleep, infinity]
    securityContext:
      {{- include "spacebox.unprivileged" . | nindent 6 }}
{{- end }}
