//go:build unix

package compat

import (
	"archive/zip"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

const (
	lastRelease = "5eb9374b7b4472b055d9d2c787d70627b3524b0f"
	headDir     = "../.."
)

func TestMain(m *testing.M) { testredis.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// output runs a program in dir, and returns what it printed.
func output(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = dir, &complaints
	printed, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &complaints)
	}
	return string(printed)
}

// openRelease returns the last release's files. A module download and a shallow
// clone do not have them.
func openRelease(t *testing.T) fs.FS {
	t.Helper()
	if err := exec.CommandContext(t.Context(), "git", "cat-file", "-e", lastRelease).Run(); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatalf("git and the commit %s are required: %v", lastRelease, err)
		}
		t.Skipf("needs git and the commit %s: %v", lastRelease, err)
	}
	archive := strings.NewReader(output(t, headDir, "git", "archive", "--format=zip", "-0", lastRelease))
	files, err := zip.NewReader(archive, archive.Size())
	must(t, err)
	return files
}

func unpackRelease(t *testing.T) (dir string) {
	t.Helper()
	dir = t.TempDir()
	must(t, os.CopyFS(dir, openRelease(t)))
	return dir
}
