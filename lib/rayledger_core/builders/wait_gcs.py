"""The init container that holds a worker back until GCS answers, and says which step is failing."""

from rayledger_core.builders import containers
from rayledger_core.kube import nested
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

NAME = "wait-gcs-ready"

# Opening a UDP socket resolves a name and sends nothing, which tells the first two steps apart without getent.
# `patience` starts short, so that silence is reported soon, and grows, so that a slow resolver still gets through.
_SCRIPT = r"""
trap 'exit 143' TERM
said= patience=3
say() { [[ $1 == "$said" ]] || echo "wait-gcs-ready: $1"; said=$1; }
dial() {
  error=$(LC_ALL=C timeout $patience bash -c ': <>"$0"' "/dev/$1/$host/$port" 2>&1) && return
  if (( $? == 124 )); then error='timed out'; (( patience < 24 )) && (( patience *= 2 )); fi
  error=${error%%[[:cntrl:]]*}
  return 1
}
healthy() {
  output=$(timeout 120 ray health-check --address "$host:$port" 2>&1) && return
  (( $? == 124 )) && { error='timed out'; return 1; }
  error= last='no output'
  while read -r line; do
    last=${line:-$last}
    [[ $line =~ ^[A-Za-z_.]*(Error|Exception): ]] && error=$line
  done <<<"$output"
  error=${error:-$last}
  return 1
}
while true; do
  if ! dial udp && [[ $error != *connect:* ]]; then
    say "name: cannot resolve $host: ${error##*: }"
  elif ! dial tcp; then
    say "connection: cannot connect to $host:$port: ${error##*: }"
  elif ! healthy; then
    say "health: GCS at $host:$port fails its check: ${error:0:300}"
    sleep 2
  else
    say "ready: GCS at $host:$port is healthy"
    exit 0
  fi
  sleep 1
done
"""

# The check needs whatever Ray needs to reach GCS, such as TLS files and a token.
_INHERITED = ("image", "imagePullPolicy", "securityContext", "env", "envFrom", "volumeMounts")


def container(ray: Json, host: str, port: str, policy: Policy) -> Json:
    return {
        "name": NAME,
        **{field: nested.copied(ray[field]) for field in _INHERITED if field in ray},
        "command": containers.shell(policy),
        "args": [f'host="{host}" port="{port}"{_SCRIPT}'],
        "resources": containers.fixed_resources("200m", "256Mi"),
    }
