package redisconn

import (
	"errors"

	"github.com/redis/go-redis/v9"
)

// IsServerError reports whether err is an error reply from Redis, such as OOM, and not a network error.
func IsServerError(err error) bool {
	_, is := errors.AsType[redis.Error](err)
	return is
}

// IsDenied reports whether err means that the ACL forbids the command, or that it has been renamed.
func IsDenied(err error) bool {
	return redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "unknown command")
}

// IsPermanent reports whether a retry of the command would fail with the same error.
func IsPermanent(err error) bool {
	return redis.IsOOMError(err) || redis.IsAuthError(err) || redis.IsPermissionError(err)
}

// IgnoreMissing returns nil if err only means that the key is absent or has another type.
func IgnoreMissing(err error) error {
	if err == nil || err == redis.Nil || redis.HasErrorPrefix(err, "WRONGTYPE") { //nolint:errorlint // never wrapped
		return nil
	}
	return err
}
