{{/*
Refuses the chipCapabilities text that the daemon's parse_templates would refuse. tests/chart/test_config.py holds
the two together.

Helm's parser keeps the last of two equal keys, and reads 010 as eight and `no` as false. The daemon's keeps every
key, and every value as text. So each word gets a numbered mark, such as aiCore§0000007§, before Helm parses the text.
The helpers take a `place`, (dict "at" PATH "value" VALUE), and leave their answer in its "result".
*/}}

{{- define "npu-observe.refuse" -}}
{{- fail (printf "%s: %s" (first .).at (last .)) -}}
{{- end -}}

{{- define "npu-observe.marked" -}}
{{- range $number, $word := regexFindAll `[&*!][^\s,\[\]{}"']*|[|>][-+0-9]+|<<|\w+|(?s:.)` . -1 -}}
  {{- if eq (lower $word) "null" }}null
  {{- else if regexMatch `^(\w|<<)` $word }}{{ printf "%s§%07d§" $word $number }}
  {{- else if not (regexMatch `^!!\w+$` $word) }}{{ $word }}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "npu-observe.unmarked" -}}
{{- regexReplaceAll `§\d{7}§` (toString .) "" | trim -}}
{{- end -}}

{{/* Parses the text of one YAML document. */}}
{{- define "npu-observe.readDocument" -}}
{{- $_ := set . "result" dict -}}
{{- $text := .value | trimPrefix "\ufeff" | replace "\r\n" "\n" | replace "\r" "\n" | replace "\u00a0" " " -}}
{{- $found := false -}}
{{- range regexSplit `(?m)^(---|\.\.\.)(\s|$)|^%.*` $text -1 -}}
  {{- $marked := include "npu-observe.marked" . -}}
  {{- $document := fromYaml $marked -}}
  {{- with $document.Error -}}
    {{- fail (printf "%s must be YAML that starts with `chips:`: %s" $.at (include "npu-observe.unmarked" .)) -}}
  {{- end -}}
  {{- if or $document (regexMatch `(?m)^\s*\{` .) -}}
    {{- if $found }}{{ include "npu-observe.refuse" (list $ "it has a second YAML document; keep one") }}{{ end -}}
    {{- $found = true -}}
    {{- $_ := set $ "result" $document -}}
  {{- end -}}
{{- end -}}
{{- /* With each scalar as a dot, the JSON shows the number of values and their depth. */ -}}
{{- $shape := regexReplaceAll `"(?:[^"\\]|\\.)*"|null` (toJson .result) "." -}}
{{- if gt (len (regexReplaceAll `[^.\[{]` $shape "")) 199996 -}}
  {{- include "npu-observe.refuse" (list . "it holds more than the limit of 200000 values") -}}
{{- end -}}
{{- $shape = regexReplaceAll `[^\[\]{}]` $shape "" -}}
{{- range until 16 }}{{ $shape = regexReplaceAll `\[\]|\{\}` $shape "" }}{{ end -}}
{{- if $shape }}{{ include "npu-observe.refuse" (list . "it is nested deeper than the limit of 16 levels") }}{{ end -}}
{{- end -}}

{{/* A mapping's values by their keys as written, with those that `<<` merges in. */}}
{{- define "npu-observe.readEntries" -}}
{{- $own := dict -}}
{{- $merges := dict -}}
{{- if not (has (kindOf .value) (list "map" "invalid")) -}}
  {{- include "npu-observe.refuse" (list . "expected `key: value` lines") -}}
{{- end -}}
{{- range $marked, $value := .value -}}
  {{- $key := include "npu-observe.unmarked" $marked -}}
  {{- if eq $key "<<" }}{{ $_ := set $merges $marked $value -}}
  {{- else if hasKey $own $key }}{{ include "npu-observe.refuse" (list $ (printf "%s appears twice; keep one" $key)) -}}
  {{- else }}{{ $_ := set $own $key $value }}{{ end -}}
{{- end -}}
{{- range $merges -}}
  {{- range ternary . (list .) (kindIs "slice" .) -}}
    {{- $base := dict "at" $.at "value" . -}}
    {{- include "npu-observe.readEntries" $base -}}
    {{- range $key, $value := $base.result }}{{ if not (hasKey $own $key) }}{{ $_ := set $own $key $value }}{{ end }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- $_ := set . "result" $own -}}
{{- end -}}

{{/* A place for each known key, which may be written in any case. Takes (list place KEY...). */}}
{{- define "npu-observe.readFields" -}}
{{- $place := first . -}}
{{- $known := rest . -}}
{{- $names := dict -}}
{{- $fields := dict -}}
{{- range $known -}}
  {{- $_ := set $names (lower .) . -}}
  {{- $_ := set $fields . (dict "at" (print $place.at "." .)) -}}
{{- end -}}
{{- include "npu-observe.readEntries" $place -}}
{{- range $key, $value := $place.result -}}
  {{- $field := get $fields (get $names (regexReplaceAll "[-_ ]" $key "" | lower)) -}}
  {{- if not $field }}{{ include "npu-observe.refuse" (list $place (printf "%s is an unknown key; use %s" $key (join ", " $known))) }}{{ end -}}
  {{- if hasKey $field "value" }}{{ include "npu-observe.refuse" (list $field "appears twice; keep one") }}{{ end -}}
  {{- $_ := set $field "value" $value -}}
{{- end -}}
{{- $_ := set $place "result" $fields -}}
{{- end -}}

{{- define "npu-observe.checkList" -}}
{{- if not (has (kindOf .value) (list "slice" "invalid")) -}}
  {{- include "npu-observe.refuse" (list . "expected a list; start each entry with `- `") -}}
{{- end -}}
{{- end -}}

{{/* Gives the place's text. */}}
{{- define "npu-observe.readText" -}}
{{- if kindIs "invalid" .value }}{{ include "npu-observe.refuse" (list . "missing; give it a value") }}{{ end -}}
{{- if has (kindOf .value) (list "map" "slice") }}{{ include "npu-observe.refuse" (list . "expected a single value") }}{{ end -}}
{{- include "npu-observe.unmarked" .value -}}
{{- end -}}

{{/* Gives a whole number from 1 to MOST, written in a way that Python's float() reads. Takes (list place MOST). */}}
{{- define "npu-observe.readCount" -}}
{{- $text := include "npu-observe.readText" (first .) -}}
{{- range $digit, $wide := splitList "" "０１２３４５６７８９" }}{{ $text = replace $wide (toString $digit) $text }}{{ end -}}
{{- $number := replace "_" "" $text | float64 -}}
{{- $isDecimal := regexMatch (replace "D" `\d+(_\d+)*` `^\+?(D\.?|(D)?\.D)([eE][-+]?D)?$`) $text -}}
{{- if not (and $isDecimal (eq $number (floor $number)) (ge $number 1.0) (le $number (float64 (last .)))) -}}
  {{- include "npu-observe.refuse" (list (first .) (printf "%q is not a whole number from 1 to %v" (trunc 40 $text) (last .))) -}}
{{- end -}}
{{- int $number -}}
{{- end -}}

{{/* Takes the text. */}}
{{- define "npu-observe.checkCapabilities" -}}
{{- $top := dict "at" "chipCapabilities" "value" . -}}
{{- include "npu-observe.readDocument" $top -}}
{{- $_ := set $top "value" $top.result -}}
{{- /* The daemon also takes a saved ConfigMap. */ -}}
{{- include "npu-observe.readEntries" $top -}}
{{- if and (hasKey $top.result "kind") (hasKey $top.result "data") -}}
  {{- $data := dict "at" "chipCapabilities.data" "value" $top.result.data -}}
  {{- include "npu-observe.readEntries" $data -}}
  {{- if hasKey $data.result "capabilities.yaml" -}}
    {{- $inner := dict "at" $data.at "value" (get $data.result "capabilities.yaml") -}}
    {{- $_ := include "npu-observe.readText" $inner | set $top "value" -}}
    {{- include "npu-observe.readDocument" $top -}}
    {{- $_ := set $top "value" $top.result -}}
  {{- end -}}
{{- end -}}
{{- include "npu-observe.readFields" (list $top "chips") -}}
{{- include "npu-observe.checkList" $top.result.chips -}}
{{- $seen := dict -}}
{{- range $index, $value := $top.result.chips.value -}}
  {{- $place := dict "at" (printf "chipCapabilities.chips[%d]" $index) "value" $value -}}
  {{- include "npu-observe.readFields" (list $place "chipName" "totalAiCore" "totalAiCpu" "totalMemoryMi" "templates") -}}
  {{- $chip := $place.result -}}
  {{- $name := include "npu-observe.readText" $chip.chipName | lower -}}
  {{- if hasKey $seen $name }}{{ include "npu-observe.refuse" (list $chip.chipName "this chip is listed twice; keep one entry") }}{{ end -}}
  {{- $_ := set $seen $name true -}}
  {{- $cores := include "npu-observe.readCount" (list $chip.totalAiCore 1024) -}}
  {{- $cpus := include "npu-observe.readCount" (list $chip.totalAiCpu 1024) -}}
  {{- if not (kindIs "invalid" $chip.totalMemoryMi.value) -}}
    {{- $_ := include "npu-observe.readCount" (list $chip.totalMemoryMi 16777216) -}}
  {{- end -}}
  {{- include "npu-observe.checkTemplates" (list $chip.templates $cores $cpus) -}}
{{- end -}}
{{- end -}}

{{/* Takes (list place CORES CPUS). */}}
{{- define "npu-observe.checkTemplates" -}}
{{- $templates := first . -}}
{{- include "npu-observe.checkList" $templates -}}
{{- $seen := dict -}}
{{- range $index, $value := $templates.value -}}
  {{- $place := dict "at" (printf "%s[%d]" $templates.at $index) "value" $value -}}
  {{- include "npu-observe.readFields" (list $place "name" "aiCore" "aiCpu" "memoryMi") -}}
  {{- $entry := $place.result -}}
  {{- $name := include "npu-observe.readText" $entry.name -}}
  {{- if not (regexMatch `^[A-Za-z]\w{0,30}$` $name) -}}
    {{- include "npu-observe.refuse" (list $entry.name "use up to 31 letters, digits and underscores, such as vir05_1c_8g") -}}
  {{- end -}}
  {{- if hasKey $seen $name }}{{ include "npu-observe.refuse" (list $entry.name (printf "%s is listed twice; keep one entry" $name)) }}{{ end -}}
  {{- $_ := set $seen $name true -}}
  {{- $_ := include "npu-observe.readCount" (list $entry.aiCore (index $ 1)) -}}
  {{- $_ := include "npu-observe.readCount" (list $entry.aiCpu (index $ 2)) -}}
  {{- $_ := include "npu-observe.readCount" (list $entry.memoryMi 16777216) -}}
{{- end -}}
{{- if gt (len $seen) 10 }}{{ include "npu-observe.refuse" (list $templates "more than the limit of 10 templates a chip; remove some") }}{{ end -}}
{{- end -}}
