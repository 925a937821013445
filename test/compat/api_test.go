//go:build unix

package compat

import (
	"bytes"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var apidiff = flag.String("apidiff", "", "the absolute path of golang.org/x/exp/cmd/apidiff")

func needAPIDiff(t *testing.T) {
	t.Helper()
	if *apidiff == "" {
		t.Skip("needs -apidiff")
	}
	t.Parallel()
}

// incompatibilities returns apidiff's report on a package. Its exit status says nothing of them.
func incompatibilities(t *testing.T, oldDir, newDir, pkg string) string {
	t.Helper()
	exported := filepath.Join(t.TempDir(), "api")
	output(t, oldDir, *apidiff, "-w", exported, pkg)
	return output(t, newDir, *apidiff, "-incompatible", exported, pkg)
}

// publicPackages lists those of the module in dir that a user may import.
func publicPackages(t *testing.T, dir string) []string {
	t.Helper()
	libraries := output(t, dir, "go", "list", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")
	return slices.DeleteFunc(strings.Fields(libraries), func(pkg string) bool {
		return strings.Contains(pkg, "/internal/") || strings.Contains(pkg, "/test/")
	})
}

func TestReleasedAPIStillStands(t *testing.T) {
	needAPIDiff(t)
	release := unpackRelease(t)
	contrib, err := fs.Glob(os.DirFS(release), "contrib/*")
	must(t, err)
	for _, module := range append(contrib, ".") {
		oldDir, newDir := filepath.Join(release, module), filepath.Join(headDir, module)
		packages := publicPackages(t, oldDir)
		if len(packages) == 0 {
			t.Errorf("the release has no public package in %s", module)
		}
		for _, pkg := range packages {
			t.Log(pkg)
			if report := incompatibilities(t, oldDir, newDir, pkg); report != "" {
				t.Errorf("%s:\n%s", pkg, report)
			}
		}
	}
}

func TestChangeToTheAPIIsReported(t *testing.T) {
	needAPIDiff(t)
	changed := unpackRelease(t)
	path := filepath.Join(changed, "lease/options.go")
	source, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, bytes.Replace(source, []byte("func NoWait()"), []byte("func NoWait(...int)"), 1), 0o600))
	if report := incompatibilities(t, unpackRelease(t), changed, "./lease"); !strings.Contains(report, "NoWait") {
		t.Errorf("got the report %q", report)
	}
}
