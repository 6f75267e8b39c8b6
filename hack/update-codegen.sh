#!/usr/bin/env bash
# Regenerates deep copies, pkg/client and the CRDs from the types in pkg/apis,
# docs/reference/settings.md from pkg/settings, and the troubleshooting page's tables of causes.
set -euo pipefail
cd "$(dirname "$0")/.."
export CGO_ENABLED=0 GOFLAGS="${GOFLAGS:-} -trimpath"

module=$(go list -m)
client=$module/pkg/client
groups=(serving/v1 serving/v1beta1 autoscaling/v1alpha1 pool/v1alpha1)
apis=("${groups[@]/#/$module/pkg/apis/}")
comma() { local IFS=,; echo "$*"; }

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for tools in hack/codegen hack/codegen/crd; do go -C $tools build -o "$scratch/bin/" tool; done
PATH=$scratch/bin:$PATH
header=(--go-header-file /dev/null)

deepcopy-gen "${header[@]}" --output-file zz_generated.deepcopy.go "${apis[@]}"

rm -rf "pkg/client"
client-gen "${header[@]}" --clientset-name versioned --input-base "$module/pkg/apis" --input "$(comma "${groups[@]}")" \
  --output-dir "pkg/client/clientset" --output-pkg "$client/clientset"
lister-gen "${header[@]}" --output-dir "pkg/client/listers" --output-pkg "$client/listers" "${apis[@]}"
informer-gen "${header[@]}" --versioned-clientset-package "$client/clientset/versioned" --listers-package "$client/listers" \
  --output-dir "pkg/client/informers" --output-pkg "$client/informers" "${apis[@]}"
injection-gen "${header[@]}" --input-dirs "$(comma "${apis[@]}")" \
  --versioned-clientset-package "$client/clientset/versioned" --listers-package "$client/listers" \
  --external-versions-informers-package "$client/informers/externalversions" \
  --output-dir "pkg/client/injection" --output-package "$client/injection"

controller-gen crd:generateEmbeddedObjectMeta=true paths=./pkg/apis/... paths=knative.dev/networking/pkg/apis/networking/v1alpha1 \
  output:crd:dir="$scratch/crds"
go run ./hack/crdgen "$scratch/crds" "config"

go run ./hack/settingsdoc >docs/reference/settings.md
go run ./hack/causesdoc docs/guides/troubleshoot.md
