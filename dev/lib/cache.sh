# The cache of programs and images that every clone shares, and how entries are made in it.

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
if [ -n "${DEV_CACHE:-}" ]; then
  CACHE=$DEV_CACHE
elif [ "$(id -u)" = 0 ]; then
  CACHE=/var/cache/rayledger-dev
else
  CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/rayledger-dev
fi
umask 022 # PostgreSQL and pods read the cache as other users.

say() { echo "${0##*/}: $*" >&2; }
die() { say "$@"; exit 1; }

locked() { # locked FILE COMMAND…: one at a time. Python takes the lock because macOS has no flock(1).
  local file=$1; shift
  mkdir -p "$(dirname "$file")"
  (python3 -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)'; "$@") 9>>"$file"
}

# cached NAME BUILDER ARGUMENT…: runs `BUILDER $CACHE/NAME ARGUMENT…` unless it has run to its end before.
# An entry is never rebuilt, so a changed recipe needs a new NAME.
cached() {
  [ -e "$CACHE/$1.done" ] || locked "$CACHE/$1.lock" build_entry "$@"
}

build_entry() {
  local name=$1 builder=$2; shift 2
  [ ! -e "$CACHE/$name.done" ] || return 0
  say "preparing $name"
  rm -rf "${CACHE:?}/$name"
  mkdir -p "$CACHE/$name"
  "$builder" "$CACHE/$name" "$@" >&2
  touch "$CACHE/$name.done"
}
