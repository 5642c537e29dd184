// Package budget bounds the memory that HTTP requests hold at one time. Memory is
// reserved before it is allocated, and a reservation never waits: it fails.
package budget

import (
	"errors"
	"sync"
	"sync/atomic"
)

// Size is the budget in bytes.
const Size = 256 << 20

// A reservation fails if it would raise the total above the limit of its class. The limits are
// tiered so that large requests leave memory for small ones, and all requests leave memory for
// health-check connections.
const (
	optionalLimit     = Size / 2
	largeAccountLimit = Size - 32<<20
	smallAccountLimit = Size - 16<<20
	// smallAccountBytes is the maximum size of an account in the small class.
	smallAccountBytes = 128 << 10
)

// MaxAccountBytes is the maximum size of one account. It fits two copies of the largest value, which
// decompression needs.
const MaxAccountBytes = 144 << 20

var (
	// ErrExhausted means that other requests have reserved the budget. A retry may succeed.
	ErrExhausted = errors.New("other requests hold the 256 MiB that HTTP may have in flight; retry shortly")
	// ErrTooLarge means that the reservation exceeds MaxAccountBytes, so a retry cannot succeed.
	ErrTooLarge = errors.New("the request needs more than 144 MiB of memory; ask for fewer keys or columns")
)

// Budget counts reserved bytes. Its zero value has none reserved.
type Budget struct{ reservedBytes atomic.Int64 }

// TryReserve reserves bytes for a connection, which may use the whole budget.
func (b *Budget) TryReserve(bytes int) bool { return b.reserveWithin(bytes, Size) }

// Release frees bytes that TryReserve reserved.
func (b *Budget) Release(bytes int) { b.reservedBytes.Add(-int64(bytes)) }

func (b *Budget) reserveWithin(bytes int, limit int64) bool {
	for {
		before := b.reservedBytes.Load()
		if before+int64(bytes) > limit {
			return false
		}
		if b.reservedBytes.CompareAndSwap(before, before+int64(bytes)) {
			return true
		}
	}
}

// Account holds the reservations of one request or background load. It is safe for concurrent use.
// On a nil or closed account, every reservation succeeds and reserves nothing.
type Account struct {
	Budget *Budget

	mu        sync.Mutex
	heldBytes int
	closed    bool
}

// Fork returns an empty account on the same budget, for work that may outlive a's request.
func (a *Account) Fork() *Account {
	if a == nil {
		return nil
	}
	return &Account{Budget: a.Budget}
}

// Reserve adds bytes to the account, or returns ErrExhausted or ErrTooLarge.
// A negative count releases bytes, and always succeeds.
func (a *Account) Reserve(bytes int) error {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.resizeLocked(a.heldBytes+bytes, smallAccountLimit)
}

// TryReserveOptional is like Reserve, for memory that is only an optimization. It returns false if
// the total would exceed half of the budget.
func (a *Account) TryReserveOptional(bytes int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.resizeLocked(a.heldBytes+bytes, optionalLimit) == nil
}

// Resize reserves or releases memory so that the account holds totalBytes.
func (a *Account) Resize(totalBytes int) error {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.resizeLocked(totalBytes, smallAccountLimit)
}

// HeldBytes returns the number of bytes that the account has reserved.
func (a *Account) HeldBytes() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.heldBytes
}

// Close releases all of the account's reservations.
func (a *Account) Close() {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.Budget.Release(a.heldBytes)
	a.heldBytes, a.closed = 0, true
}

func (a *Account) resizeLocked(totalBytes int, limit int64) error {
	if totalBytes > smallAccountBytes {
		limit = min(limit, largeAccountLimit)
	}
	switch {
	case a.closed:
		return nil
	case totalBytes <= a.heldBytes:
		a.Budget.Release(a.heldBytes - totalBytes)
	case totalBytes > MaxAccountBytes:
		return ErrTooLarge
	case !a.Budget.reserveWithin(totalBytes-a.heldBytes, limit):
		return ErrExhausted
	}
	a.heldBytes = totalBytes
	return nil
}
