package memredis

import (
	"errors"
	"sync"

	lua "github.com/yuin/gopher-lua"
)

// machines serve all Servers, also in different synctest bubbles.
var machines = sync.Pool{New: func() any { return newMachine() }}

// A machine is a Lua state with Redis's API. It runs one script at a time.
type machine struct {
	state  *lua.LState
	server *Server  // whose script is running
	args   []string // reused by every redis.call
}

func newMachine() *machine {
	m := &machine{state: newState()}
	state := m.state
	state.SetGlobal("redis", state.SetFuncs(state.NewTable(), map[string]lua.LGFunction{
		"call":               returning(m.call),
		"pcall":              returning(func(l *lua.LState) lua.LValue { return m.toLua(m.command(l)) }),
		"error_reply":        returning(func(l *lua.LState) lua.LValue { return m.toLua(Error(l.CheckString(1))) }),
		"status_reply":       returning(func(l *lua.LState) lua.LValue { return m.toLua(status(l.CheckString(1))) }),
		"sha1hex":            returning(func(l *lua.LState) lua.LValue { return lua.LString(digest(l.CheckString(1))) }),
		"replicate_commands": returning(func(*lua.LState) lua.LValue { return lua.LTrue }),
	}))
	refuse := state.NewFunction(func(l *lua.LState) int {
		l.RaiseError("Script attempted to access nonexistent global variable '%v'", l.Get(2))
		return 0
	})
	guard := state.NewTable()
	guard.RawSetString("__index", refuse)
	guard.RawSetString("__newindex", refuse)
	state.SetMetatable(state.G.Global, guard)
	return m
}

func (m *machine) run(s *Server, script script, keys, args []string) any {
	m.server = s
	defer func() { m.server = nil }()
	m.state.G.Global.RawSetString("KEYS", m.list(keys))
	m.state.G.Global.RawSetString("ARGV", m.list(args))
	m.state.Push(m.state.NewFunctionFromProto(script.code))
	if raised, failed := errors.AsType[*lua.ApiError](m.state.PCall(0, 1, nil)); failed {
		if err, fromCommand := fromLua(raised.Object).(Error); fromCommand {
			return err + Error(" script: "+script.sha)
		}
		return Error("ERR " + raised.Object.String())
	}
	defer m.state.Pop(1)
	return fromLua(m.state.Get(-1))
}

func (m *machine) list(items []string) *lua.LTable {
	table := m.state.CreateTable(len(items), 0)
	for i, item := range items {
		table.RawSetInt(i+1, lua.LString(item))
	}
	return table
}

func (m *machine) call(l *lua.LState) lua.LValue {
	reply := m.command(l)
	if _, failed := reply.(Error); failed {
		l.Error(m.toLua(reply), 0)
	}
	return m.toLua(reply)
}

func (m *machine) command(l *lua.LState) any {
	m.args = m.args[:0]
	for i := range l.GetTop() {
		switch arg := l.Get(i + 1).(type) {
		case lua.LString:
			m.args = append(m.args, string(arg))
		case lua.LNumber:
			m.args = append(m.args, formatNumber(float64(arg)))
		default:
			return Error("ERR Lua redis lib command arguments must be strings or integers")
		}
	}
	if len(m.args) == 0 {
		return errArguments
	}
	return m.server.run(m.args, errNonLocal)
}

func (m *machine) toLua(reply any) lua.LValue {
	switch reply := reply.(type) {
	case int64:
		return lua.LNumber(reply)
	case string:
		return lua.LString(reply)
	case status:
		return m.field("ok", string(reply))
	case Error:
		return m.field("err", string(reply))
	case []any:
		table := m.state.CreateTable(len(reply), 0)
		for i, item := range reply {
			table.RawSetInt(i+1, m.toLua(item))
		}
		return table
	}
	return lua.LFalse
}

func (m *machine) field(name, value string) *lua.LTable {
	table := m.state.CreateTable(0, 1)
	table.RawSetString(name, lua.LString(value))
	return table
}

func fromLua(value lua.LValue) any {
	switch value := value.(type) {
	case lua.LNumber:
		return int64(value)
	case lua.LString:
		return string(value)
	case lua.LBool:
		if value {
			return int64(1)
		}
	case *lua.LTable:
		if text, is := value.RawGetString("err").(lua.LString); is {
			return Error(text)
		}
		if text, is := value.RawGetString("ok").(lua.LString); is {
			return string(text)
		}
		items := make([]any, 0, value.Len())
		for i := 1; value.RawGetInt(i) != lua.LNil; i++ {
			items = append(items, fromLua(value.RawGetInt(i)))
		}
		return items
	}
	return nil
}
