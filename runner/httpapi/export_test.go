package httpapi

// ParseJobs is the parser of an enqueue's body.
var ParseJobs = parseJobs

// Routes maps "METHOD /path" to the route's query parameters.
func Routes() map[string][]string {
	routes := map[string][]string{}
	for path, methods := range new(api).paths() {
		for method, route := range methods {
			routes[method+" "+path] = route.params
		}
	}
	return routes
}

// Status is the status that an error is answered with.
func Status(err error) int { return explain(err).Status }
