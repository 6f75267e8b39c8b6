#!/usr/bin/env bash
# Fails if a generated file is not what hack/update-codegen.sh writes. It works
# on a copy, so the checkout stays as it is.
set -euo pipefail
cd "$(dirname "$0")/.."

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -R go.mod go.sum config docs hack pkg "$copy"
"$copy/hack/update-codegen.sh"

if ! { diff -ru pkg "$copy/pkg" && diff -ru config "$copy/config" && diff -ru docs "$copy/docs"; }; then
  echo "Generated files are stale. Run hack/update-codegen.sh and commit the result." >&2
  exit 1
fi
echo "Generated files are current."
