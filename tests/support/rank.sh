# One rank of a made-up training job, for busybox. At each step it serves its part of a sum over HTTP and
# fetches every peer's, at the addresses of the rank table. The result does not depend on the number of ranks.
trap 'exit 143' TERM
mkdir -p /tmp/parts && httpd -p "$MASTER_PORT" -h /tmp/parts || exit 1
peers=$(grep -o '"container_ip": *"[^"]*"' "$RANK_TABLE_FILE" | cut -d '"' -f 4)
read -r step state </shared/checkpoint
echo "$NODE_RANK $NNODES $step" >"/shared/began-$NPU_GROUP_ATTEMPT-$NODE_RANK"

while [ "$step" -lt "$(cat /shared/last)" ]; do
  step=$((step + 1)) part=0 sum=0
  for shard in $(seq "$NODE_RANK" "$NNODES" 5); do part=$((part + state * (shard + step) % 997)); done
  echo "$part" >/tmp/part && mv /tmp/part "/tmp/parts/$step"
  for peer in $peers; do
    until part=$(timeout 2 wget -q -O - "http://$peer:$MASTER_PORT/$step" 2>/dev/null); do sleep 0.2; done
    sum=$((sum + part))
  done
  state=$(((state * 31 + sum) % 1000003))
  if [ "$NODE_RANK" = 0 ]; then
    echo "$step $state" >/shared/next && mv /shared/next /shared/checkpoint
  fi
  sleep 0.3
done

echo "$step $state" >"/shared/result-$NODE_RANK"
until [ "$(cat /shared/result-* | wc -l)" = "$NNODES" ]; do sleep 0.2; done
