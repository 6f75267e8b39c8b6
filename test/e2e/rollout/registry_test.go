//go:build e2e

package rollout

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/ebb-serving/ebb/test/internal/live"
)

// A slowRegistry stands in front of the local cluster's registry, and holds back one
// layer of an image until the test lets it go.
type slowRegistry struct {
	// image is the sample application with a layer that no node has yet.
	image string
	// fetches counts the requests for that layer.
	fetches atomic.Int32
	// absent has the registry deny that the image exists.
	absent  atomic.Bool
	release chan struct{}
}

func startSlowRegistry(t testing.TB, cluster *live.Cluster) *slowRegistry {
	t.Helper()
	live.NeedLocal(t, "the node must reach the test's registry")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	sample, err := name.ParseReference(cluster.SampleImage, name.Insecure)
	must(err)
	base, err := crane.Pull(sample.Name(), crane.Insecure)
	must(err)
	layer, err := random.Layer(1<<20, types.OCILayer)
	must(err)
	held, err := layer.Digest()
	must(err)
	image, err := mutate.AppendLayers(base, layer)
	must(err)
	digest, err := image.Digest()
	must(err)
	must(crane.Push(image, sample.Context().Digest(digest.String()).Name(), crane.Insecure))

	r := &slowRegistry{release: make(chan struct{})}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: sample.Context().RegistryStr()})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if r.absent.Load() {
			http.NotFound(w, req)
			return
		}
		if req.Method == http.MethodGet && path.Base(req.URL.Path) == held.String() {
			r.fetches.Add(1)
			select {
			case <-r.release:
			case <-t.Context().Done():
			}
		}
		proxy.ServeHTTP(w, req)
	}))
	t.Cleanup(server.Close)
	// The runtime speaks plain HTTP to a loopback address. With a digest, the controller asks no registry.
	r.image = server.Listener.Addr().String() + "/" + sample.Context().RepositoryStr() + "@" + digest.String()
	return r
}

func (r *slowRegistry) asked(context.Context) error {
	if r.fetches.Load() == 0 {
		return fmt.Errorf("nobody has asked for the layer of %s", r.image)
	}
	return nil
}
