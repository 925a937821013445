package protocol

import (
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

var (
	// ErrWithdrawn ends an operation that its caller no longer wanted sent.
	ErrWithdrawn error = &notSentError{errors.New("withdrawn before it was sent")}
	// ErrClosed ends an operation that Close found unsent.
	ErrClosed error = &notSentError{errors.New("closed before it was sent")}
	// ErrClusterNode ends an operation that a plain client sent to a cluster.
	ErrClusterNode error = &notSentError{errors.New("this server is a Redis Cluster node: connect with redis.NewClusterClient, or a redis+cluster:// URL")}
)

// unauthenticated is Redis's answer, in place of NOAUTH, to a command as long as
// a script's. It then closes the connection.
const unauthenticated = "Protocol error: unauthenticated"

// A notSentError arose before the operation could run.
type notSentError struct{ error }

func (e *notSentError) Unwrap() error { return e.error }

// A replicationError means that the primary has the write, and too few replicas do.
type replicationError struct{ error }

func (e *replicationError) Unwrap() error { return e.error }

// A scriptError is a command's failure inside the script. Redis does not undo
// what came before it.
type scriptError string

func (e scriptError) Error() string { return string(e) }
func (scriptError) RedisError()     {}

// serverMessage returns the text of an error that Redis sent.
func serverMessage(err error) (string, bool) {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		return reply.Error(), true
	}
	return "", false
}

func hasCode(err error, codes ...string) bool {
	text, _ := serverMessage(err)
	code, _, _ := strings.Cut(text, " ")
	return slices.Contains(codes, code)
}

// mentions looks anywhere in the message, since Redis 6.2 wraps the errors
// raised inside a script.
func mentions(err error, phrases ...string) bool {
	text, _ := serverMessage(err)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

// Denied reports whether Redis refused the credentials, or the ACL a command or key.
func Denied(err error) bool {
	return mentions(err, "NOPERM", "NOAUTH", "WRONGPASS", "DENIED", "invalid password", "without any password configured",
		"ACL failure", "The user executing the script can't", unauthenticated)
}

// Transient reports whether trying later may work.
func Transient(err error) bool {
	if _, bad := errors.AsType[*tls.CertificateVerificationError](err); bad {
		return false
	}
	if Denied(err) || errors.Is(err, redis.ErrClosed) || errors.Is(err, ErrClosed) || errors.Is(err, ErrClusterNode) {
		return false
	}
	_, replied := serverMessage(err)
	_, unreplicated := errors.AsType[*replicationError](err)
	return !replied || unreplicated || mentions(err,
		"LOADING", "READONLY", "CLUSTERDOWN", "TRYAGAIN", "MOVED", "ASK ", "OOM ", "MASTERDOWN", "NOREPLICAS", "BUSY", "MISCONF",
		"max number of clients", "non local key", "cluster is down", "hash slot migration")
}

// Unanswered reports whether a request may have reached Redis without any
// reply coming back.
func Unanswered(err error) bool {
	_, replied := serverMessage(err)
	_, unsent := errors.AsType[*notSentError](err)
	_, unreplicated := errors.AsType[*replicationError](err)
	network, _ := errors.AsType[*net.OpError](err)
	undialled := network != nil && network.Op == "dial" || errors.Is(err, redis.ErrPoolTimeout)
	return !replied && !unsent && !unreplicated && !undialled && Transient(err)
}

// mayHaveRun is false only for errors that prove the operation wrote nothing.
func mayHaveRun(err error) bool {
	_, inScript := errors.AsType[scriptError](err)
	_, unreplicated := errors.AsType[*replicationError](err)
	_, unsent := errors.AsType[*notSentError](err)
	// A bare ERR may come from a proxy that gave up on the server's reply.
	return inScript || unreplicated || Unanswered(err) || hasCode(err, "ERR") && !Transient(err) && !unsent
}
