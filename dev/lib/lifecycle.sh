# Starts, finds and stops the cluster, from outside its namespaces.

await() { # await SECONDS WHAT COMMAND…
  local deadline=$((SECONDS + $1)) what=$2; shift 2
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "gave up waiting for $what; logs are in $STATE/log"
    sleep 0.5
  done
}

check_machine() {
  local instead="'make unit' needs none, and 'make demo CONTEXT=name' uses one of yours"
  [ "$(uname -s)" = Linux ] || die "cannot start a cluster here, as this is not Linux; $instead"
  [ "$(id -u)" = 0 ] || die "cannot start a cluster here, as you are not root; $instead"
  command -v apt-get >/dev/null || die "cannot start a cluster here, as there is no apt; $instead"
  unshare --net --mount --pid --fork true 2>/dev/null ||
    die "cannot start a cluster here, as namespaces are forbidden (an unprivileged container?); $instead"
}

# Nests a cgroup under the caller's in every hierarchy, so that the caller's limits still apply.
enter_cgroup() {
  while IFS=: read -r _ name path; do
    local root=/sys/fs/cgroup/${name#name=}
    [ -n "$name" ] || [ -e "$root/cgroup.procs" ] || root=/sys/fs/cgroup/unified
    local dir=$root${path%/}/${STATE##*/}
    mkdir -p "$dir" && echo "$dir" >>"$STATE/cgroups"
    [ "$name" != cpuset ] || for f in cpus mems; do cat "$dir/../cpuset.$f" >"$dir/cpuset.$f"; done
    echo $BASHPID >"$dir/cgroup.procs"
  done <<<"$(cat /proc/self/cgroup)"
}

init_is_alive() {
  [ -s "$STATE/init.pid" ] && tr '\0' ' ' 2>/dev/null <"/proc/$(cat "$STATE/init.pid")/cmdline" | grep -q 'cluster init $'
}

is_up() { [ -e "$STATE/ready" ] && init_is_alive; }

require_up() { is_up || die "no cluster is running: start one with 'dev/cluster up'"; }

# Sets ON_NODE to a command prefix that joins the node's network and DNS, keeping the caller's PID.
find_node() {
  # shellcheck disable=SC2016
  ON_NODE=(nsenter --target "$(cat "$STATE/init.pid")" --net --uts unshare --mount sh -c
    'for f in resolv.conf hosts; do mount --bind "$0/$f" "/etc/$f"; done; exec "$@"' "$STATE")
}

start() { # start [MARK]: MARK is a file to leave in the state folder if this call starts the cluster
  ! is_up || { say "already up"; return; }
  stop
  install_node
  mkdir -p "$STATE/log"
  chmod 700 "$STATE"
  [ -z "${1:-}" ] || touch "$STATE/$1"
  # The cluster outlives this script, so it must not inherit its locks.
  (enter_cgroup; exec setsid unshare --net --mount --uts --cgroup --pid --fork "$CHECKOUT/dev/cluster" init) \
    </dev/null >"$STATE/log/init.log" 2>&1 8>&- 9>&- &
  await 10 "the namespaces" test -s "$STATE/init.pid"
  find_node
  await 60 containerd ctr version
  describe_image busybox
  import_image "$NAME" busybox:1.28 local/pause:1
  load_image sleeper
  await 180 "the node" "${ON_NODE[@]}" kubectl wait --for=condition=Ready node/node --timeout=5s
  await 60 "the default service account" "${ON_NODE[@]}" kubectl get serviceaccount default
  touch "$STATE/ready"
  say "ready; try 'dev/cluster exec kubectl get nodes'"
}

stop() {
  if init_is_alive; then
    local pid; pid=$(cat "$STATE/init.pid")
    # The end of a PID namespace's first process ends every process in it.
    kill -KILL "$pid"
    await 60 "the cluster to stop" test ! -e "/proc/$pid"
  fi
  [ ! -s "$STATE/cgroups" ] || while read -r dir; do
    [ ! -d "$dir" ] || await 20 "$dir to empty" find "$dir" -depth -type d -exec rmdir {} +
  done <"$STATE/cgroups"
  # CLUSTER_STATE may name any folder, so delete only one that start() made.
  [ ! -e "$STATE/log/init.log" ] || rm -rf "$STATE"
}

# Runs a command while a cluster is up. A cluster started this way is stopped when its last such user ends.
borrow() {
  exec 8>>"$STATE.users"
  flock --shared 8
  trap give_back EXIT
  trap 'exit 130' INT
  trap 'exit 143' TERM HUP
  locked "$STATE.lock" start borrowed
  "$@" 8>&-
}

give_back() {
  trap '' INT TERM HUP
  flock --unlock 8
  if [ -e "$STATE/borrowed" ] && flock --exclusive --nonblock 8; then locked "$STATE.lock" stop; fi
}

restart_program() {
  [ "$1" != init ] && [ -s "$STATE/$1.pid" ] || die "the cluster has no program named '$1'"
  # shellcheck disable=SC2016
  nsenter --target "$(cat "$STATE/init.pid")" --pid sh -c 'kill -KILL "$0"' "$(cat "$STATE/$1.pid")"
}
