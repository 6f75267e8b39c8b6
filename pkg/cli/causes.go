package cli

import (
	"strings"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
)

type entry = diagnosis.Entry

// needsAction reports a wait that does not end by itself.
func needsAction(cause v1.Cause) bool {
	return diagnosis.ClassOf(cause) == v1.ClassPrerequisite && cause != v1.CauseImagePulling || cause == v1.CauseQuotaTooSmall || cause == v1.CausePodTooLarge
}

// abridged cuts each of the catalogue's messages in text down to its summary, if drop says so.
func abridged(text string, drop func(e entry, message string) bool) string {
	for _, e := range diagnosis.Catalogue {
		start, remedy := strings.Index(text, e.Summary+": "), strings.LastIndex(text, e.Remedy)
		if start < 0 || remedy < start {
			continue
		}
		if end := remedy + len(e.Remedy); drop(e, text[start:end]) {
			text = text[:start] + e.Summary + "." + text[end:]
		}
	}
	return text
}

// unsaid is text with the messages that the page already has abridged, since they may hold a log.
func (p *page) unsaid(text string) string {
	return abridged(text, func(_ entry, message string) bool { return p.has(message) })
}

func (p *page) has(text string) bool { return strings.Contains(p.String(), plain(text)) }

// unrepeated is unsaid for text about the same revision, where the same cause is enough.
func (p *page) unrepeated(text string) string {
	return abridged(text, func(e entry, _ string) bool { return p.has(e.Summary + ":") })
}

func isFault(e entry, _ string) bool { return e.Class == v1.ClassFault }
