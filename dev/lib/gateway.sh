# Runs Traefik as the Gateway API's controller and proxy.
# Routes with no hostname would collide on one proxy, so each caller gets its own, on a loopback address of the node.

GATEWAY_CRDS=${GATEWAY_API_CRDS:-$CHECKOUT/../shared/crds/gateway-api}

install_gateway_api() { # The class comes last, so it shows that the rest is there.
  ! "${ON_NODE[@]}" kubectl get gatewayclass traefik >/dev/null 2>&1 || return 0
  local file files=("$GATEWAY_CRDS"/*.yaml*)
  [ -e "${files[0]}" ] || die "the Gateway API's CRDs are not in $GATEWAY_CRDS: set GATEWAY_API_CRDS"
  for file in "${files[@]}"; do gzip -dcf "$file" | "${ON_NODE[@]}" kubectl apply --server-side -f - >&2; done
  await 60 "the Gateway API" create_gateway_class
}

create_gateway_class() {
  "${ON_NODE[@]}" kubectl apply --server-side -f - <<'YAML'
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: traefik}
spec: {controllerName: traefik.io/gateway-controller}
YAML
}

run_gateway() { # run_gateway [NAMESPACE…]: with none, it only installs
  install_traefik
  find_node
  locked "$STATE/gateway.lock" install_gateway_api
  (($#)) || return 0
  local sum address
  sum=$(cksum <<<"$1" | cut -d' ' -f1)
  address=127.$((1 + sum % 250)).$((sum / 250 % 250)).$((1 + sum / 62500 % 250))
  echo "Traefik serves at $address"
  exec "${ON_NODE[@]}" "$TRAEFIK/bin/traefik" --global.checkNewVersion=false --global.sendAnonymousUsage=false \
    --entryPoints.http.address="$address:80" --entryPoints.https.address="$address:443" \
    --entryPoints.traefik.address="$address:8099" --ping --log.noColor \
    --providers.kubernetesGateway.namespaces="$(IFS=,; echo "$*")" \
    --providers.kubernetesGateway.statusAddress.ip="$address"
}
