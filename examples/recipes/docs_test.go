package recipes

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestEveryGoBlockInTheDocsIsCodeFromThisPackage(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		must(t, err)
		return string(text)
	}
	paths, err := filepath.Glob("*.go")
	must(t, err)
	paths = slices.DeleteFunc(paths, func(path string) bool { return path == "doc.go" || strings.HasSuffix(path, "_test.go") })
	unquoted := slices.Clone(paths)

	for _, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(read("../../docs/recipes.md"), -1) {
		i := slices.IndexFunc(paths, func(path string) bool { return strings.Contains(read(path), block[1]) })
		if i < 0 {
			t.Errorf("no file has this block:\n%s", block[1])
			continue
		}
		unquoted = slices.DeleteFunc(unquoted, func(path string) bool { return path == paths[i] })
	}
	if len(unquoted) > 0 {
		t.Errorf("the docs do not show %q", unquoted)
	}
}
