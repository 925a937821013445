package store

import "strings"

// News is what every client under a prefix is told. It can be late or lost. One field is set.
type News struct {
	Recovery bool   // one has begun or ended
	Left     string // this member has left a roll
	Broken   Tenure // its holder no longer has this key
	Resumed  bool   // news may have been missed until now
}

// A Tenure is one token's hold on one key.
type Tenure struct{ Token, Key string }

// parseNews reads what lua/news.lua publishes. What it does not know is the zero News.
func parseNews(payload, prefix string) (n News) {
	switch kind, rest, _ := strings.Cut(payload, " "); kind {
	case "recovery":
		n.Recovery = true
	case "left":
		n.Left = rest
	case "broken":
		token, key, _ := strings.Cut(rest, " ")
		n.Broken = Tenure{Token: token, Key: strings.TrimPrefix(key, prefix)}
	}
	return n
}
