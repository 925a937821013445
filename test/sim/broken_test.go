package sim

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var rebuild = flag.Bool("sim.rebuild", false, "also try the broken variants that need the Go compiler")

// A variant breaks the product by one edit. Within its scenarios, some history must then break its rule.
type variant struct {
	name, scenarios, rule string

	// These only save time.
	seed  uint64           // where the hunt starts: one that usually catches it
	needs func(setup) bool // if set, other seeds are skipped

	file, old, new string
}

const (
	// tries is several times what the most elusive variant needs from a poor seed.
	tries = 1500

	// variantVariable tells a rebuilt test binary which variant it is.
	variantVariable = "LEASEHOLD_SIM_VARIANT"
)

func TestEveryBrokenVariantIsCaught(t *testing.T) {
	for _, v := range variants {
		t.Run(v.name, func(t *testing.T) {
			t.Parallel()
			sound, broken := v.edit(t)
			switch {
			case filepath.Ext(v.file) == ".lua":
				v.hunt(t, func(script string) string { return strings.Replace(script, sound, broken, 1) })
			case os.Getenv(variantVariable) == v.name:
				v.hunt(t, nil)
			case *rebuild:
				v.rebuildAndHunt(t, broken)
			default:
				t.Skip("needs -sim.rebuild")
			}
		})
	}
}

func (v variant) path(t *testing.T) string {
	path, err := filepath.Abs(filepath.Join("..", "..", v.file))
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// edit returns the file's text, before and after.
func (v variant) edit(t *testing.T) (sound, broken string) {
	text, err := os.ReadFile(v.path(t))
	if err != nil {
		t.Fatal(err)
	}
	sound = string(text)
	if n := strings.Count(sound, v.old); n != 1 {
		t.Fatalf("%s has %q %d times: make this variant fit it again", v.file, v.old, n)
	}
	return sound, strings.Replace(sound, v.old, v.new, 1)
}

func (v variant) hunt(t *testing.T, rewrite func(script string) string) {
	p := player{scenarios: named(t, v.scenarios), rewrite: rewrite}
	for try := range uint64(tries) {
		seed := v.seed + try
		if v.needs != nil && !v.needs(newSetup(seed, newDice(seed, 0))) {
			continue
		}
		found := p.play(t, seed).check()
		if i := slices.IndexFunc(found, func(broken violation) bool { return broken.rule == v.rule }); i >= 0 {
			t.Logf("caught in seed %d: %s", seed, found[i].text)
			return
		}
	}
	t.Errorf("no history broke %q", v.rule)
}

func (v variant) rebuildAndHunt(t *testing.T, broken string) {
	edited, overlay := filepath.Join(t.TempDir(), "edited.go"), filepath.Join(t.TempDir(), "overlay.json")
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {v.path(t): edited}})
	if err := errors.Join(err, os.WriteFile(edited, []byte(broken), 0o600), os.WriteFile(overlay, replacements, 0o600)); err != nil {
		t.Fatal(err)
	}

	command := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-v", "-vet=off", "-ldflags=-s -w", "-overlay", overlay, "-run", "^"+t.Name()+"$")
	command.Env = append(os.Environ(), variantVariable+"="+v.name)
	output, err := command.CombinedOutput()
	_, caught, found := strings.Cut(string(output), "caught in ")
	if err != nil || !found {
		t.Fatalf("%v\n%s", err, output)
	}
	caught, _, _ = strings.Cut(caught, "\n")
	t.Log("caught in " + caught)
}
