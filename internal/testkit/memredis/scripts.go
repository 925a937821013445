package memredis

import (
	"crypto/sha1"
	"encoding/hex"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

type script struct {
	sha, source string
	code        *lua.FunctionProto
}

// ScriptOf returns the source of the script that a command runs, or "".
func (s *Server) ScriptOf(args []string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case strings.EqualFold(args[0], "EVAL"):
		return args[1]
	case strings.EqualFold(args[0], "EVALSHA"):
		return s.scripts[args[1]].source
	}
	return ""
}

// eval takes what follows EVAL or EVALSHA, and the way to find the script.
func (s *Server) eval(args []string, find func(string) (script, error)) any {
	if len(args) < 2 {
		return errArguments
	}
	count, err := strconv.Atoi(args[1])
	if err != nil || count < 0 || count > len(args)-2 {
		return errInteger
	}
	keys := args[2 : 2+count]
	if s.config.Cluster && !s.stayInSlot(keys) {
		return errCrossSlot
	}
	found, err := find(args[0])
	if err != nil {
		return err
	}
	m := machines.Get().(*machine)
	defer machines.Put(m)
	return m.run(s, found, keys, args[2+count:])
}

// script is SCRIPT LOAD and SCRIPT FLUSH.
func (s *Server) script(args []string) any {
	switch {
	case len(args) == 1 && strings.EqualFold(args[0], "FLUSH"):
		clear(s.scripts)
		return ok
	case len(args) == 2 && strings.EqualFold(args[0], "LOAD"):
		loaded, err := s.load(args[1])
		if err != nil {
			return err
		}
		return loaded.sha
	}
	return errSyntax
}

func digest(text string) string {
	sum := sha1.Sum([]byte(text))
	return hex.EncodeToString(sum[:])
}

func (s *Server) load(source string) (script, error) {
	sha, runs := digest(source), source
	if s.config.Rewrite != nil {
		runs = s.config.Rewrite(source)
	}
	code, err := compile(runs)
	if err != nil {
		return script{}, Error("ERR Error compiling script: " + err.Error())
	}
	s.scripts[sha] = script{sha, source, code}
	return s.scripts[sha], nil
}

func (s *Server) loaded(sha string) (script, error) {
	found, known := s.scripts[sha]
	if !known {
		return script{}, Error("NOSCRIPT No matching script. Please use EVAL.")
	}
	return found, nil
}
