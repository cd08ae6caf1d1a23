package dashboard

import "net/http"

func (d *dashboard) routes() http.Handler { return http.NewServeMux() }
