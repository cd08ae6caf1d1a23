package store

// Link returns the text that Redis gets for a script.
func Link(name string) string { return link(source("lua/" + name + ".lua")) }
