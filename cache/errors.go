package cache

import (
	"errors"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/client"
	"github.com/freshet-cache/freshet/internal/loader"
	"github.com/freshet-cache/freshet/internal/workerstate"
	"github.com/freshet-cache/freshet/internal/writelog"
	"github.com/freshet-cache/freshet/internal/writer"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

// Errors of reads and of the client. Test for them with errors.Is.
var (
	// ErrNotFound means that the row does not exist. A loader returns it to cache the
	// absence for missing_ttl.
	ErrNotFound = client.ErrNotFound
	// ErrUnavailable means that a key was not cached and that its load failed, timed out or
	// was rejected by the circuit breaker. It wraps the cause.
	ErrUnavailable = client.ErrUnavailable
	// ErrTooLarge means that one key's value is larger than 64 MiB.
	ErrTooLarge = loader.ErrTooLarge
	// ErrUnknownCache means that the name given to Of is not under `caches` in the config.
	ErrUnknownCache = client.ErrUnknownCache
	// ErrNotStored means that a cache without `store` was read without a loader. Use Fetch.
	ErrNotStored = client.ErrNotStored
	// ErrClosed means that a load or a write was requested after Close.
	ErrClosed = client.ErrClosed
	// ErrNoWorker means that Sync found no worker heartbeat.
	ErrNoWorker = workerstate.ErrNoWorker
	// ErrNotCovered means that the worker lacks one of the client's caches, has different
	// settings for it, or follows a different MySQL server.
	ErrNotCovered = workerstate.ErrNotCovered
	// ErrBehind means that Sync timed out waiting for a worker that is slow or has stopped.
	ErrBehind = workerstate.ErrBehind
	// ErrNotReloaded means that WriteThrough committed, but could not reach Redis.
	ErrNotReloaded = errors.New("the transaction is committed, but its keys may be stale until the worker applies it")
)

// Errors of write-back writes, which can also return [ErrNotFound]. Test for them with errors.Is.
// After any error other than ErrUncertain, the write was not applied.
var (
	// ErrUncertain means that the context ended, or Redis stopped responding, while the write
	// was in flight. The write is applied at most once. A retry is safe only if the first
	// attempt had an IdempotencyKey.
	ErrUncertain = writer.ErrUncertain
	// ErrBacklogFull means that write_back.max_backlog writes are not yet flushed to MySQL.
	ErrBacklogFull = writer.ErrBacklogFull
	// ErrNotDurable means that Redis's persistence settings could lose the write.
	ErrNotDurable = writelog.ErrNotDurable
	// ErrKeyReused means that the IdempotencyKey was used for a different write.
	ErrKeyReused = writer.ErrKeyReused
	// ErrNotWritable means that the cache has no `write_back` setting.
	ErrNotWritable = client.ErrNotWritable
	// ErrEmptyWrite means that a write has no column in either Set or Increment.
	ErrEmptyWrite = client.ErrEmptyWrite
)

// ParamError reports a key parameter that is missing, unknown, of the wrong type or out of bounds.
type ParamError struct {
	// Name is the placeholder's name or position, such as "#2".
	Name    string
	Problem string
}

func (e *ParamError) Error() string { return (*catalog.ParamError)(e).Error() }

// ValueError reports a column that is not writable, or whose value is invalid or would overflow.
type ValueError struct {
	Column, Problem string
}

func (e *ValueError) Error() string { return (*writeschema.ValueError)(e).Error() }

// LoaderPanic is the value that Fetch panics with if its loader panics.
type LoaderPanic struct {
	// Value is what the loader passed to panic.
	Value any
	// Stack is the stack trace of the loader's goroutine.
	Stack []byte
}

func (p *LoaderPanic) Error() string { return (*client.LoaderPanic)(p).Error() }

// exportError makes errors.As find a *ParamError or *ValueError wherever err has the internal
// equivalent. It returns any other err unchanged, so sentinel errors still compare equal.
func exportError(err error) error {
	var internal, public error
	if paramErr, ok := errors.AsType[*catalog.ParamError](err); ok {
		internal, public = paramErr, (*ParamError)(paramErr)
	} else if valueErr, ok := errors.AsType[*writeschema.ValueError](err); ok {
		internal, public = valueErr, (*ValueError)(valueErr)
	}
	switch {
	case public == nil:
		return err
	case err == internal: //nolint:errorlint // only an unwrapped error can be replaced without losing text
		return public
	}
	return &exportedError{err, public}
}

// exportedError adds public to the tree of an error, and keeps that error's message.
type exportedError struct {
	error
	public error
}

func (e *exportedError) Unwrap() []error { return []error{e.public, e.error} }
