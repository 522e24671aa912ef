# shellcheck shell=bash
# Sourced by the scripts that need other people's tools. Each function does nothing when its
# work is already done, and all but Debian's packages are kept under target/clients.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=$root/target/clients

# need COMMAND:PACKAGE...
need() {
  local pair missing=()
  for pair; do
    command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  ((${#missing[@]})) || return 0
  install_packages "${missing[@]}"
}

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "error: install these packages first (Debian's names): $*" >&2
    return 1
  fi
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing $*" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

need_python() {
  need python3:python3
  if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "error: Python 3.11 or later is needed, and python3 is $(python3 -V)" >&2
    return 1
  fi
}

need_venv() {
  local requirements=$root/tests/clients/requirements.txt
  need_python
  # A venv breaks when it is moved or its interpreter goes.
  if ! cmp -s "$requirements" "$cache/venv/installed.txt" ||
    ! grep -qF "$cache/venv" "$cache/venv/bin/pip" || [[ ! -x $cache/venv/bin/python ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    python3 -m venv --clear "$cache/venv"
    "$cache/venv/bin/pip" install --quiet --disable-pip-version-check -r "$requirements"
    cp "$requirements" "$cache/venv/installed.txt"
  fi
  PATH=$cache/venv/bin:$PATH
}

need_minio() {
  PATH=$cache/minio/bin:$PATH
  command -v minio >/dev/null && return
  if ! command -v micromamba >/dev/null; then
    echo "error: put MinIO's server on the PATH, or install micromamba, which can fetch it" >&2
    return 1
  fi
  micromamba create --quiet --yes --prefix "$cache/minio" --channel conda-forge minio-server
}

# need_jars POM DIRECTORY
need_jars() {
  local pom=$root/tests/clients/$1 jars=$cache/$2
  need javac:default-jdk-headless
  cmp -s "$pom" "$jars/installed.xml" && return
  need mvn:maven
  rm -rf "$jars"
  mvn --quiet --batch-mode -f "$pom" dependency:copy-dependencies -DoutputDirectory="$jars"
  cp "$pom" "$jars/installed.xml"
}

need_kafka_jars() {
  need_jars pom.xml jars
}

need_java_programs() {
  need_kafka_jars
  need_jars applications.pom.xml application-jars
  javac -Xlint:all,-path -Werror --release 17 -proc:none -d "$cache/classes" \
    -cp "$cache/jars/*:$cache/application-jars/*" "$root"/tests/clients/java/*.java
}

# Go 1.21 or later fetches the toolchain that go.mod asks for. Modules go to Go's own cache.
need_go_program() {
  need go:golang-go
  (cd "$root/tests/clients/go" && go build -buildvcs=false -o "$cache/go/clients" .)
}

# The program is copied to where its modules are, which keeps them out of the source tree.
need_node_program() {
  local source=$root/tests/clients/node
  need node:nodejs npm:npm
  mkdir -p "$cache/node"
  cp "$source"/{client.js,package.json,package-lock.json} "$cache/node"
  if ! cmp -s "$source/package-lock.json" "$cache/node/installed.json"; then
    (cd "$cache/node" && npm ci --silent --ignore-scripts --no-audit --no-fund)
    cp "$source/package-lock.json" "$cache/node/installed.json"
  fi
  PATH=$cache/node/node_modules/.bin:$PATH
}

# All that the client tests run.
need_clients() {
  need promtool:prometheus
  need chromium:chromium curl:curl fusermount3:fuse3 ip:iproute2 kcat:kcat mkfs.ext4:e2fsprogs \
    mkfs.xfs:xfsprogs nc:netcat-openbsd openssl:openssl strace:strace
  need_venv
  need_minio
  need_java_programs
  need_go_program
  need_node_program
}
