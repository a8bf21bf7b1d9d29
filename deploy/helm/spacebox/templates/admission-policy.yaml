{{- if .Values.admissionPolicy.enabled }}
{{- $name := include "spacebox.name" . }}
{{- $policy := printf "%s.%s" $name .Release.Namespace }}
# The namespace admits privileged pods, so a free hand with pods would make control root on every node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policy }}
  labels:
    {{- include "spacebox.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: control
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}-control'
  variables:
    - name: creating
      expression: request.operation == 'CREATE'
  validations:
    - message: control may touch reservation pods only
      expression: >-
        [object, oldObject].all(pod, pod == null || (
          has(pod.metadata.labels) && 'spacebox.dev/reserves' in pod.metadata.labels
          && pod.metadata.labels['spacebox.dev/reserves'] == '{{ $name }}'))
    - message: control may not change what a pod runs
      expression: request.operation != 'UPDATE' || object.spec == oldObject.spec
    - message: a reservation pod may not pass for another component
      expression: object == null || !('app.kubernetes.io/component' in object.metadata.labels)
    - message: a reservation pod gets nothing of the node, no volume and no token
      expression: >-
        !variables.creating || (
          !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false)
          && !object.spec.?hostNetwork.orValue(false)
          && !has(object.spec.volumes) && !has(object.spec.resourceClaims)
          && !has(object.spec.runtimeClassName) && !has(object.spec.securityContext.sysctls)
          && object.spec.serviceAccountName == '{{ $name }}-none')
    - message: a reservation pod has one container, which only sleeps
      expression: >-
        !variables.creating || (
          !has(object.spec.initContainers) && size(object.spec.containers) == 1
          && object.spec.containers.all(c,
            c.image.matches(r'^{{ include "spacebox.repository" . | regexQuoteMeta }}:[^/]+$')
            && c.?command.orValue([]) == ['sleep', 'infinity']
            && !has(c.args) && !has(c.env) && !has(c.envFrom) && !has(c.ports) && !has(c.lifecycle)
            && !has(c.startupProbe) && !has(c.readinessProbe) && !has(c.livenessProbe)
            && c.terminationMessagePath == '/dev/termination-log'))
    - message: a reservation pod has no privilege
      expression: >-
        !variables.creating || object.spec.containers.all(c,
          c.?securityContext.?runAsNonRoot.orValue(false)
          && !c.securityContext.?privileged.orValue(false)
          && !c.securityContext.?allowPrivilegeEscalation.orValue(true)
          && !c.securityContext.?capabilities.?add.hasValue())
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $policy }}
  labels:
    {{- include "spacebox.labels" . | nindent 4 }}
spec:
  policyName: {{ $policy }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
{{- end }}
