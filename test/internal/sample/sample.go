// Package sample is the contract between test/images/app and its callers.
package sample

// The application's environment variables.
const (
	// MessageEnv is repeated in every Answer.
	MessageEnv = "MESSAGE"
	// StartDelayEnv is how long the application waits before it listens, such as "5s".
	StartDelayEnv = "START_DELAY"
	// FaultEnv is a Fault, or empty.
	FaultEnv = "FAULT"
)

// A Fault is a way in which the application is broken.
type Fault string

// The faults.
const (
	// Crash exits in place of listening.
	Crash Fault = "crash"
	// CrashSoon exits two seconds after it has begun to listen.
	CrashSoon Fault = "crash-soon"
	// Errors passes its probes, and answers each request with status 500.
	Errors Fault = "errors"
)

// SleepParam is the query parameter that says how long a request takes, such as "100ms".
const SleepParam = "sleep"

// Answer is the JSON body of every successful response.
type Answer struct {
	Message  string `json:"message"`
	Revision string `json:"revision"`
	Pod      string `json:"pod"`
	// Concurrent is how many requests were in the pod when this one arrived, itself included.
	Concurrent int `json:"concurrent"`
}
