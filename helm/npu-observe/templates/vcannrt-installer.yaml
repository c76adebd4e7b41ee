{{- $installer := .Values.vcannrtInstaller }}
{{- if $installer.enabled }}
{{- $selector := dict "app.kubernetes.io/name" "vcannrt-installer" "app.kubernetes.io/instance" .Release.Name }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "npu-observe.name" . }}-vcannrt
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "npu-observe.labelsWith" (list . $selector) | nindent 4 }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels: {{ toJson $selector }}
    spec:
      automountServiceAccountToken: false
      priorityClassName: {{ quote .Values.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      tolerations: {{ toJson .Values.tolerations }}
      nodeSelector: {{ merge (dict) $installer.nodeSelector .Values.nodeSelector | toJson }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            {{- /* Its image may not exist for other nodes' architecture, so it never idles on them. */}}
            {{- $discovery := ternary "labels" "all" (empty (merge (dict) $installer.nodeSelector .Values.nodeSelector)) }}
            {{- $vendors := pick (.Files.Get "vendors.yaml" | fromYaml) "ascend" }}
            nodeSelectorTerms: {{- include "npu-observe.realNodes" (dict "root" . "discovery" $discovery "vendors" $vendors) | trim | nindent 14 }}
      containers:
        - name: installer
          image: {{ printf "%s/%s:%v" $installer.image.swr_addr $installer.image.name $installer.image.version | quote }}
          command: {{ toJson $installer.command }}
          resources: {{ toJson $installer.resources }}
          securityContext:
            privileged: true # as openFuyao runs it
          volumeMounts:
            - {name: xpu, mountPath: /opt/xpu}
      volumes:
        - name: xpu
          hostPath: {path: /opt/xpu, type: DirectoryOrCreate}
{{- end }}
