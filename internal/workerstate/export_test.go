package workerstate

var ErrStateLost = errStateLost
