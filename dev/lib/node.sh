# What runs inside the cluster's namespaces: their set-up, the configuration files and the programs.

NODE_IP=10.88.0.1 POD_CIDR=10.88.0.0/16 SERVICE_CIDR=10.89.0.0/16 CORES=32

write_config() {
  local init=(kubeadm init phase) conf=(--config "$STATE/kubeadm.yaml")
  cat >"$STATE/kubeadm.yaml" <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $NODE_IP}
nodeRegistration: {name: node, criSocket: "unix://$CONTAINERD_ADDRESS"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version -o short)
certificatesDir: $STATE/pki
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: $SERVICE_CIDR}
apiServer: {certSANs: [127.0.0.1]}
YAML
  "${init[@]}" certs all "${conf[@]}" >/dev/null
  "${init[@]}" kubeconfig super-admin "${conf[@]}" --kubeconfig-dir "$STATE" >/dev/null
  # Loopback, so that a client started outside the cluster by mistake dials no stranger.
  sed "s|//$NODE_IP:|//127.0.0.1:|" "$STATE/super-admin.conf" >"$KUBECONFIG"

  cat >"$STATE/containerd.toml" <<TOML
version = 2
root = "$STATE/containerd"
state = "/run/containerd"
grpc.address = "$CONTAINERD_ADDRESS"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "local/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "$KUBERNETES/lib/cni", conf_dir = "$STATE/cni" }
TOML
  mkdir -p "$STATE/cni"
  cat >"$STATE/cni/pods.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "hairpinMode": true,
  "ipam": {"type": "host-local", "dataDir": "$STATE/ipam", "routes": [{"dst": "0.0.0.0/0"}],
           "ranges": [[{"subnet": "$POD_CIDR", "gateway": "$NODE_IP"}]]}}]}
JSON
  cat >"$STATE/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$CONTAINERD_ADDRESS
authentication: {x509: {clientCAFile: $STATE/pki/ca.crt}}
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
resolvConf: ""
podLogsDir: $STATE/pod-logs
volumePluginDir: $STATE/volume-plugins
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
cpuCFSQuota: false
featureGates: {ContainerRestartRules: true}
YAML
  cat >"$STATE/Corefile" <<TEXT
.:53 {
  bind $NODE_IP
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $KUBECONFIG kubernetes-super-admin@kubernetes
    pods insecure
  }
}
TEXT
}

isolate() {
  ip link set lo up
  ip link add pods address 02:00:00:00:00:01 type bridge
  ip addr add "$NODE_IP/16" dev pods
  ip link set pods up
  ip route add "$SERVICE_CIDR" dev pods
  ip route add default dev lo
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
  hostname node
  mount --make-rshared /
  for dir in /run /var/lib/cni /var/lib/kubelet /var/log/containers /opt/containerd; do
    mkdir -p "$dir" && mount -t tmpfs tmpfs "$dir"
  done
  printf 'nameserver %s\nsearch svc.cluster.local cluster.local\n' "$NODE_IP" >"$STATE/resolv.conf"
  printf '127.0.0.1 localhost\n%s node\n' "$NODE_IP" >"$STATE/hosts"
  for file in resolv.conf hosts; do mount --bind "$STATE/$file" "/etc/$file"; done

  # The kubelet rewrites these machine-wide settings unless they already read as it wants.
  for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
              kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    local file=$STATE/sysctl.${pair//[\/=]/.}
    [ -e "/proc/sys/${pair%=*}" ] || continue
    echo "${pair#*=}" >"$file" && mount --bind "$file" "/proc/sys/${pair%=*}"
  done

  # Mounted afresh, each hierarchy is rooted at the cluster's own cgroup.
  local mounts; mounts=$(cgroup_mounts)
  umount -R /sys/fs/cgroup
  grep -q '^/sys/fs/cgroup ' <<<"$mounts" || mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r dir type options; do mkdir -p "$dir" && mount -t "$type" -o "$options" cgroup "$dir"; done <<<"$mounts"

  # Ordinary manifests request more cores than a small machine has. The kubelet counts the
  # cores of each NUMA node, so it is shown the same cores on several nodes.
  local system=/sys/devices/system
  mount -t tmpfs tmpfs $system/node
  for ((numa = 0; numa * $(nproc) < CORES; numa++)); do
    mkdir $system/node/node$numa && ln -s $system/cpu/cpu[0-9]* $system/node/node$numa
  done
}

cgroup_mounts() { awk '$3 ~ /^cgroup2?$/ {print $2, $3, $4}' /proc/mounts; }

keep() { # keep PROGRAM ARGUMENT…: run it, and again whenever it ends
  (while :; do "$@" >>"$STATE/log/$1.log" 2>&1 & echo $! >"$STATE/$1.pid"; wait $! || sleep 1; done) &
}

init() { # PID 1 of the cluster
  local pki=$STATE/pki outer_pid
  [ $$ = 1 ] || die "'init' is run by 'up', in namespaces of its own"
  # Until /proc is mounted afresh, it shows the PID by which the machine knows this process.
  read -r outer_pid _ </proc/self/stat
  echo "$outer_pid" >"$STATE/init.pid"
  mount -t proc proc /proc
  isolate
  write_config
  keep containerd --config "$STATE/containerd.toml"
  keep etcd --data-dir "$STATE/etcd" --logger zap --log-level warn
  keep kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $NODE_IP \
    --service-cluster-ip-range $SERVICE_CIDR --authorization-mode RBAC --allow-privileged \
    --feature-gates ContainerRestartRules=true \
    --client-ca-file "$pki/ca.crt" --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" \
    --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --service-account-key-file "$pki/sa.pub" --service-account-signing-key-file "$pki/sa.key" \
    --kubelet-client-certificate "$pki/apiserver-kubelet-client.crt" \
    --kubelet-client-key "$pki/apiserver-kubelet-client.key" --kubelet-preferred-address-types InternalIP
  await 120 "the API server" kubectl get --raw /readyz
  kubectl create clusterrolebinding api-to-kubelet --clusterrole system:kubelet-api-admin \
    --user kube-apiserver-kubelet-client
  keep kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --service-account-private-key-file "$pki/sa.key" --root-ca-file "$pki/ca.crt" \
    --flex-volume-plugin-dir "$STATE/volume-plugins"
  keep kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
  keep kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode iptables --cluster-cidr $POD_CIDR --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
  keep coredns -conf "$STATE/Corefile"
  keep kubelet --config "$STATE/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip $NODE_IP \
    --root-dir "$STATE/kubelet" --cert-dir "$STATE/kubelet-pki"
  while :; do wait || :; sleep 1; done
}
