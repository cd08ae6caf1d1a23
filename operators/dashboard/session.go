package dashboard

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/stintjobs/stint/operators/rules"
)

const sessionLength = 12 * time.Hour

// session is a cookie's value: when it ends, and a signature by the token over that.
func (d *dashboard) session(ends int64) string {
	text := strconv.FormatInt(ends, 10)
	mac := hmac.New(sha256.New, []byte(d.Token))
	mac.Write([]byte("stint dashboard session until " + text))
	return text + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func (d *dashboard) admits(r *http.Request) bool {
	if rules.Bears(r, d.Token) {
		return true
	}
	for _, cookie := range r.CookiesNamed(sessionCookie(r).Name) {
		text, _, _ := strings.Cut(cookie.Value, ".")
		ends, err := strconv.ParseInt(text, 10, 64)
		if err == nil && time.Now().Unix() < ends && rules.IsSecret(cookie.Value, d.session(ends)) {
			return true
		}
	}
	return false
}

// sessionCookie has no Path, so browsers keep it to wherever the dashboard is mounted.
// It is Lax so that a link in an alarm opens signed in; no GET changes anything.
func sessionCookie(r *http.Request) *http.Cookie {
	host := url.URL{Host: r.Host}
	address, _ := netip.ParseAddr(host.Hostname())
	plainLoopback := r.TLS == nil && (host.Hostname() == "localhost" || address.IsLoopback())
	// Browsers share cookies between a host's ports, where each dashboard may have its own token.
	name := "stint_session" + host.Port()
	return &http.Cookie{Name: name, HttpOnly: true, SameSite: http.SameSiteLaxMode, Secure: !plainLoopback} //nolint:gosec // Secure wherever traffic leaves the machine.
}

func (d *dashboard) signIn(w http.ResponseWriter, r *http.Request) {
	back := r.PostFormValue("back")
	if !rules.IsSecret(r.PostFormValue("token"), d.Token) {
		askForToken(w, back, "That is not the token.")
		return
	}
	cookie := sessionCookie(r) //nolint:gosec // It sets the attributes.
	cookie.Value, cookie.MaxAge = d.session(time.Now().Add(sessionLength).Unix()), int(sessionLength.Seconds())
	http.SetCookie(w, cookie)
	redirect(w, back, nil)
}

func (d *dashboard) signOut(w http.ResponseWriter, r *http.Request) {
	cookie := sessionCookie(r) //nolint:gosec // It sets the attributes.
	cookie.MaxAge = -1
	http.SetCookie(w, cookie)
	redirect(w, "", nil)
}

func askForToken(w http.ResponseWriter, back, problem string) {
	w.Header().Set("WWW-Authenticate", "Bearer")
	write(w, http.StatusUnauthorized, "sign-in", struct{ Back, Problem string }{ownPage(back, nil), problem})
}
