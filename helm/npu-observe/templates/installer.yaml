{{- $v := .Values }}
{{- $upgrades := $v.upgrades | default dict }}
{{- if $upgrades.enabled }}
{{- $labels := include "npu-observe.labelsWith" (list . (dict "app.kubernetes.io/name" "npu-observe-installer")) }}
{{- $tag := include "npu-observe.text" ($v.image.tag | default .Chart.AppVersion) }}
{{- $state := clean $v.stateDir }}
# The controller makes a pod from this for each step of a node's upgrade. The pod has no credentials.
apiVersion: v1
kind: PodTemplate
metadata:
  name: {{ include "npu-observe.name" . }}-installer
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
template:
  metadata:
    labels: {{- $labels | nindent 6 }}
    annotations:
      cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
  spec:
    restartPolicy: Never
    automountServiceAccountToken: false
    enableServiceLinks: false
    priorityClassName: {{ quote $v.priorityClassName }}
    terminationGracePeriodSeconds: 3600 # an installer that has started goes on to its end
    hostPID: true
    {{- if $v.hostNetwork }}
    hostNetwork: true
    dnsPolicy: ClusterFirstWithHostNet
    {{- end }}
    imagePullSecrets: {{ toJson $v.imagePullSecrets }}
    tolerations:
      - operator: Exists
    containers:
      - name: installer
        image: {{ printf "%s%s%s" $v.image.repository (ternary "@" ":" (hasPrefix "sha256:" $tag)) $tag | quote }}
        imagePullPolicy: {{ $v.image.pullPolicy }}
        args:
          - install-step
          - --host-root=/host
          - --enter-host
          - {{ print "--state-dir=" $state | quote }}
          - --result-file=/tmp/termination-log
          - --
          {{- range dig "rebootCommand" (list "/bin/systemctl" "reboot") $upgrades }}
          - {{ quote . }}
          {{- end }}
        env: {{ toJson ($upgrades.extraEnv | default list) }}
        resources: {{ toJson ($upgrades.resources | default dict) }}
        terminationMessagePath: /tmp/termination-log
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          runAsUser: 0
          privileged: true
          readOnlyRootFilesystem: true
        volumeMounts:
          - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
          - {name: state, mountPath: {{ quote $state }} }
          - {name: tmp, mountPath: /tmp}
    volumes:
      - {name: host, hostPath: {path: /, type: Directory} }
      - {name: state, hostPath: {path: {{ quote $state }}, type: DirectoryOrCreate} }
      - {name: tmp, emptyDir: {} }
{{- end }}
