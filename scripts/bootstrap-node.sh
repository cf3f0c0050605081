#!/usr/bin/env bash
# Installs tasklogs on a node and enables its service. It asks nothing, and is safe to run again.
set -euo pipefail
umask 022

usage() {
  cat <<'USAGE'
Usage: bootstrap-node.sh --tarball FILE [--config FILE] [--rehearse | --enforce] [-- ARGUMENTS OF "tasklogs init"]
       bootstrap-node.sh --uninstall

  --tarball FILE  from "npm run pack:offline", which needs no network here, or from "npm pack"
  --config FILE   the configuration to install; without it an existing one is kept, or "tasklogs init" writes one
  --rehearse      run the service with --dry-run, until this is run again with --enforce
  --uninstall     remove the program and the service; logs, configuration and state stay
  --dry-run       print the steps, and change nothing
  --root DIR      install under DIR instead of /, and leave systemd alone

Examples:
  bootstrap-node.sh --tarball tasklogs-0.1.0.tgz --rehearse -- --hadoop-conf /etc/hadoop/conf -D yarn.log.dir=/var/log/yarn
  bootstrap-node.sh --tarball tasklogs-0.1.0.tgz --config fleet.config.json --enforce
USAGE
}

fail() {
  echo "bootstrap-node.sh: $1" >&2
  exit "${2:-1}"
}

# Says what it does, and does it unless this is a dry run.
step() {
  echo "+ $1"
  $dry_run || "${@:2}"
}

has_systemd() {
  [ -z "$root" ] && [ -d /run/systemd/system ]
}

unpack() {
  rm -rf "$staging"
  mkdir -p "$staging"
  tar -xzf "$tarball" -C "$staging" --strip-components 1 --no-same-owner --no-same-permissions
  [ -f "$staging/dist/cli/main.js" ] || fail "$tarball is not a tasklogs package"
  if [ ! -d "$staging/node_modules" ]; then
    (cd "$staging" && npm pkg delete devDependencies && npm install --ignore-scripts --no-audit --no-fund >&2)
  fi
}

# Before the new version replaces the old, so that a failure leaves a running node as it was.
write_and_check_configuration() {
  local cli=("$node" "$staging/dist/cli/main.js")
  mkdir -p "$(dirname "$config")"
  if [ -n "$given_config" ]; then
    install -m 644 "$given_config" "$config.new"
    "${cli[@]}" doctor --config "$config.new" || fail "doctor found errors with $given_config, so nothing was installed"
    mv "$config.new" "$config"
  else
    [ -e "$config" ] || "${cli[@]}" init --config "$config" "${init_arguments[@]}"
    "${cli[@]}" doctor --config "$config" || fail "doctor found errors, so nothing was installed"
  fi
}

put_in_place() {
  rm -rf "$home.old"
  [ ! -d "$home" ] || mv "$home" "$home.old"
  mv "$staging" "$home"
  rm -rf "$home.old"
  mkdir -p "$(dirname "$command")" "$(dirname "$unit")"
  # A service, or a scheduler's health script, has a PATH of its own that may lack this Node.
  printf '#!/bin/bash\nexec %q %q "$@"\n' "$node" "$home/dist/cli/main.js" >"$command.new"
  chmod 755 "$command.new"
  mv "$command.new" "$command"
  install -m 644 "$home/scripts/tasklogs.service" "$unit"
}

set_options() {
  [ -e "$environment" ] || install -m 600 /dev/null "$environment"
  sed -i -e '/^TASKLOGS_OPTIONS=/d' -e "\$a\\" "$environment"
  echo "TASKLOGS_OPTIONS=$1" >>"$environment"
}

# What "systemctl enable" does, but it also works while an image is being built.
enable_service() {
  mkdir -p "$(dirname "$enabled")"
  ln -sfn /etc/systemd/system/tasklogs.service "$enabled"
}

tarball='' given_config='' root='' mode='' dry_run=false uninstall=false init_arguments=()
while [ $# -gt 0 ]; do
  case $1 in
    --tarball | --config | --root)
      [ -n "${2:-}" ] || fail "$1 needs a value" 2
      case $1 in
        --tarball) tarball=$2 ;;
        --config) given_config=$2 ;;
        --root) root=$(realpath -m "$2") ;;
      esac
      shift
      ;;
    --rehearse | --enforce) mode=$1 ;;
    --dry-run) dry_run=true ;;
    --uninstall) uninstall=true ;;
    -h | --help) usage && exit ;;
    --) shift && init_arguments=("$@") && break ;;
    *) fail "unknown argument $1; see --help" 2 ;;
  esac
  shift
done

root=${root%/}
home=$root/opt/tasklogs
staging=$home.new
command=$root/usr/local/bin/tasklogs
config=$root/etc/tasklogs/agent.config.json
environment=$root/etc/tasklogs/environment
unit=$root/etc/systemd/system/tasklogs.service
enabled=$root/etc/systemd/system/multi-user.target.wants/tasklogs.service
$dry_run || [ -n "$root" ] || [ "$(id -u)" = 0 ] || fail "run it as root"

if $uninstall; then
  if has_systemd && [ -e "$unit" ]; then step "stop the service" systemctl stop tasklogs; fi
  step "remove $unit, $command and $home" rm -rf "$enabled" "$unit" "$command" "$home"
  if has_systemd; then step "reload systemd" systemctl daemon-reload; fi
  $dry_run || echo "tasklogs is removed. Its configuration, its state and all logs are as they were."
  exit
fi

[ -f "$tarball" ] || fail "--tarball must name a file; see --help" 2
[ -z "$given_config" ] || [ -f "$given_config" ] || fail "$given_config is not a file" 2
[ -n "$given_config" ] || [ -e "$config" ] || [ ${#init_arguments[@]} -gt 0 ] ||
  fail 'there is no configuration yet: pass --config FILE, or the arguments of "tasklogs init" after --' 2
node=$(command -v node) || fail "Node 20.19 or later is needed, and there is no node on the PATH"
"$node" -e 'const [major, minor] = process.versions.node.split("."); process.exit(major * 100 + +minor < 2019 ? 1 : 0)' ||
  fail "Node 20.19 or later is needed, and $node is $("$node" --version)"

$dry_run || trap 'rm -rf "$staging" "$config.new"' EXIT
if [ -n "$given_config" ]; then
  configuring="install $given_config as $config"
elif [ -e "$config" ]; then
  configuring="keep $config as it is"
else
  configuring="write $config"
fi
step "unpack $tarball" unpack
step "$configuring, and run doctor" write_and_check_configuration
step "install $home, $command and $unit" put_in_place
if [ "$mode" = --rehearse ]; then step "set the service to rehearse, in $environment" set_options --dry-run; fi
if [ "$mode" = --enforce ]; then step "set the service to enforce, in $environment" set_options ''; fi
step "enable the service" enable_service
if has_systemd; then
  step "reload systemd" systemctl daemon-reload
  step "start the service anew" systemctl restart tasklogs
else
  echo "No systemd is running on ${root:-this machine}, so the service was not started."
fi
