"""Mutual TLS: cert-manager's objects for a cluster, and what its pods need to use them."""

from collections.abc import Iterable

from rayledger_core.builders import containers, metadata, wait_gcs
from rayledger_core.kube import nested
from rayledger_core.ray import labels, names, tls
from rayledger_core.ray.model import ClusterSpec
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

LOOPBACK = "127.0.0.1"
OWNED_SECRET = "certificate-secret"
"""The builder whose result is an owner to add to a Secret, and not a whole object."""

# An image need not have openssl. In DER, an address among the alternative names is the tag 87, a length and its bytes.
_WAIT = r"""
trap 'exit 143' TERM
say() { [[ $1 == "$said" ]] || echo "wait-for-tls-ip-san: $1"; said=$1; }
for tool in base64 od; do
  type -P $tool >/dev/null || { say "cannot read the certificate: the image has no $tool"; exit 1; }
done
[[ $POD_IP ]] || { say "the pod has no address"; exit 1; }
if [[ $POD_IP == *:* ]]; then
  written=(${POD_IP//:/ }) zeros=:0:0:0:0:0:0:0:0
  full=${POD_IP/::/${zeros:2*${#written[@]}}:} wanted=' 87 10'
  for part in ${full//:/ }; do printf -v wanted '%s %02x %02x' "$wanted" $((16#$part >> 8)) $((16#$part & 255)); done
else
  printf -v wanted ' 87 04 %02x %02x %02x %02x' ${POD_IP//./ }
fi
bytes() {
  while read -r line && [[ $line != -----END* ]]; do [[ $line == -----* ]] || echo "$line"; done <"$file" |
    base64 -d | od -An -v -tx1
}
while true; do
  if [[ ! -s $file ]]; then
    say "waiting for cert-manager to issue Certificate $certificate: $file is missing or empty"
  elif [[ $(printf ' %s' $(bytes 2>/dev/null)) == *"$wanted"* ]]; then
    say "ready: the certificate lists $POD_IP"
    exit 0
  else
    say "waiting for Certificate $certificate to be issued for $POD_IP, and for the kubelet to refresh $file"
  fi
  sleep 1
done
"""


def issuers(cluster: Json) -> list[Json]:
    """The first signs the cluster's CA, and the second signs with it."""
    name = names.of(cluster)
    with_ca = {"ca": {"secretName": tls.secret(cluster, tls.AUTHORITY)}}
    return [
        _child(cluster, "Issuer", tls.self_signed_issuer(name), "selfsigned-issuer", {"selfSigned": {}}),
        _child(cluster, "Issuer", tls.ca_issuer(name), "ca-issuer", with_ca),
    ]


def certificate(cluster: Json, policy: Policy, *, role: str, addresses: Iterable[str] = ()) -> Json:
    """Ray dials pods by address, so `addresses` has to hold those of all pods in that role."""
    name = names.of(cluster)
    # Durations are as Go writes them, so that neither operator finds the other's object changed.
    spec: Json
    if role == tls.AUTHORITY:
        issuer = tls.self_signed_issuer(name)
        spec = {
            "isCA": True,
            "commonName": f"ray-ca-{name}",
            "privateKey": {"algorithm": "RSA", "size": 4096},
            "duration": "87600h0m0s",
            "renewBefore": "720h0m0s",
            "usages": ["cert sign", "crl sign"],
        }
    else:
        issuer = tls.ca_issuer(name)
        service = [names.head_host(cluster, policy.cluster_domain)] if role == labels.HEAD else []
        spec = {
            "dnsNames": sorted(["localhost", *service]),
            "ipAddresses": sorted({LOOPBACK, *addresses}),
            "duration": "2160h0m0s",
            "renewBefore": "360h0m0s",
            "usages": ["digital signature", "key encipherment", "server auth", "client auth"],
        }
    spec["secretName"] = tls.secret(cluster, role)
    spec["issuerRef"] = {"name": issuer, "kind": "Issuer", "group": "cert-manager.io"}
    return _child(cluster, "Certificate", tls.certificate(name, role), f"{role}-certificate", spec)


def _child(cluster: Json, kind: str, name: str, component: str, spec: Json) -> Json:
    own_labels = metadata.cluster_labels(cluster) | {labels.COMPONENT: component}
    return metadata.child(cluster, kind, name, own_labels) | {"spec": spec}


def owned_secret(issued: Json) -> Json:
    """The name of a Certificate's Secret, and the reference by which it goes when the Certificate does."""
    reference = nested.only(issued, "apiVersion", "kind") | nested.only(issued["metadata"], "name", "uid")
    place = {"name": nested.string(issued, "spec", "secretName"), "namespace": names.namespace(issued)}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": place | {"ownerReferences": [reference]}}


def configure(cluster: Json, pod: Json, policy: Policy, *, role: str) -> None:
    """Gives the certificate to the containers that talk to GCS, and has the pod wait until it lists its address."""
    spec, ray = ClusterSpec.at(cluster, "spec"), pod["containers"][0]
    if not spec.tls:
        return
    volume = {"name": tls.VOLUME, "secret": {"secretName": tls.secret(cluster, role)}}
    inits = pod.setdefault("initContainers", [])
    scales = role == labels.HEAD and spec.autoscaling
    autoscalers = [each for each in pod["containers"][1:] if scales and each["name"] == "autoscaler"]
    for container in (ray, *autoscalers, *(each for each in inits if each["name"] == wait_gcs.NAME)):
        containers.force_env(container, containers.variables(**tls.VARIABLES))
        containers.mount(pod, container, volume, tls.FOLDER, readOnly=True)
    if all(each["name"] != tls.WAIT_CONTAINER for each in inits):
        inits.insert(0, wait_container(ray, tls.certificate(names.of(cluster), role), policy))
        containers.force_env(inits[0], containers.head_variables(cluster, policy))
        containers.mount(pod, inits[0], volume, tls.FOLDER, readOnly=True)


def wait_container(ray: Json, certificate_name: str, policy: Policy) -> Json:
    return {
        "name": tls.WAIT_CONTAINER,
        **nested.copied(nested.only(ray, "image", "imagePullPolicy", "securityContext")),
        "command": containers.shell(policy),
        "args": [f'certificate="{certificate_name}" file="{tls.VARIABLES["RAY_TLS_SERVER_CERT"]}"{_WAIT}'],
        "env": [containers.field_variable("POD_IP", "status.podIP")],
        "resources": containers.fixed_resources("50m", "64Mi"),
    }
