package rules

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
)

// IsSecret compares hashes, so that the time it takes tells neither the secret nor its length.
// Nothing matches an empty secret.
func IsSecret(guess, secret string) bool {
	got, want := sha256.Sum256([]byte(guess)), sha256.Sum256([]byte(secret))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && secret != ""
}

// Bears reports whether the secret is the request's bearer token.
func Bears(r *http.Request, secret string) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return IsSecret(strings.TrimSpace(token), secret) && strings.EqualFold(scheme, "Bearer")
}
