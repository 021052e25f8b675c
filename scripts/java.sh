#!/usr/bin/env bash
# Spark needs Java 17 or newer. Install it if we may; otherwise say the one command to run.
set -euo pipefail

has_java() {
  local major
  major=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | sed -n 's/.*version "\([0-9]*\).*/\1/p') || true
  [ "${major:-0}" -ge 17 ]
}
found() { command -v "$1" > /dev/null; }

has_java && exit 0
sudo="sudo "
[ "$(id -u)" = 0 ] && sudo=""
if found apt-get; then
  package=openjdk-17-jre-headless
  grep -qs trixie /etc/os-release && package=default-jre-headless
  install="${sudo}apt-get update && ${sudo}apt-get install -y $package"
elif found dnf; then
  install="${sudo}dnf install -y java-21-openjdk-headless"
else
  install="brew install --cask temurin@17"
fi
if [ -z "$sudo" ] || { [[ $install == sudo* ]] && sudo -n true 2> /dev/null; }; then
  DEBIAN_FRONTEND=noninteractive bash -c "$install" || true
  has_java && exit 0
fi
echo "Spark needs Java 17 or newer${JAVA_HOME:+, and JAVA_HOME is $JAVA_HOME}. Run: $install" >&2
exit 1
