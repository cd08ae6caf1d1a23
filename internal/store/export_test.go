package store

// Link returns the text that Redis gets for a script.
var Link = link
