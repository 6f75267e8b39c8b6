package main

import apiextv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

type group struct {
	name       string
	categories []string
}

type column = apiextv1.CustomResourceColumnDefinition

type kind struct {
	group         group
	plural        string
	shortNames    []string
	ducks         []string
	columns       []column
	clusterScoped bool
	// podSpec is the path of the inlined pod spec, if there is one.
	podSpec string
}

var (
	serving     = group{"serving.knative.dev", []string{"all", "knative", "serving"}}
	autoscaling = group{"autoscaling.internal.knative.dev", []string{"knative-internal", "autoscaling"}}
	networking  = group{"networking.internal.knative.dev", []string{"knative-internal", "networking"}}
	pool        = group{"serving.ebb.dev", []string{"ebb"}}

	ready         = text("Ready", `.status.conditions[?(@.type=="Ready")].status`)
	reason        = text("Reason", `.status.conditions[?(@.type=="Ready")].reason`)
	url           = text("URL", ".status.url")
	latestCreated = text("LatestCreated", ".status.latestCreatedRevisionName")
	latestReady   = text("LatestReady", ".status.latestReadyRevisionName")
)

func text(name, path string) column    { return column{Name: name, Type: "string", JSONPath: path} }
func integer(name, path string) column { return column{Name: name, Type: "integer", JSONPath: path} }

var kinds = []kind{
	{
		group: serving, plural: "services", shortNames: []string{"kservice", "ksvc"},
		ducks: []string{"addressable", "podspecable"}, podSpec: "spec.template.spec",
		columns: []column{url, latestCreated, latestReady, ready, reason},
	},
	{
		group: serving, plural: "configurations", shortNames: []string{"config", "cfg"},
		ducks: []string{"podspecable"}, podSpec: "spec.template.spec",
		columns: []column{latestCreated, latestReady, ready, reason},
	},
	{
		group: serving, plural: "revisions", shortNames: []string{"rev"}, podSpec: "spec",
		columns: []column{
			text("Config Name", `.metadata.labels['serving\.knative\.dev/configuration']`),
			text("Generation", `.metadata.labels['serving\.knative\.dev/configurationGeneration']`),
			ready, reason,
			integer("Actual Replicas", ".status.actualReplicas"),
			integer("Desired Replicas", ".status.desiredReplicas"),
		},
	},
	{
		group: serving, plural: "routes", shortNames: []string{"rt"}, ducks: []string{"addressable"},
		columns: []column{url, ready, reason},
	},
	{
		group: serving, plural: "domainmappings", shortNames: []string{"dm"},
		columns: []column{url, ready, reason},
	},
	{
		group: serving, plural: "rolloutorchestrators", shortNames: []string{"ro"},
		columns: []column{
			ready, reason,
			{Name: "Message", Type: "string", JSONPath: `.status.conditions[?(@.type=="Ready")].message`, Priority: 1},
		},
	},
	{
		group: serving, plural: "stagepodautoscalers", shortNames: []string{"spa"},
		columns: []column{
			ready, reason,
			integer("Min", ".spec.stageMinScale"), integer("Max", ".spec.stageMaxScale"), integer("ActualScale", ".status.actualScale"),
		},
	},
	{
		group: autoscaling, plural: "podautoscalers", shortNames: []string{"kpa", "pa"},
		columns: []column{integer("DesiredScale", ".status.desiredScale"), integer("ActualScale", ".status.actualScale"), ready, reason},
	},
	{
		group: networking, plural: "serverlessservices", shortNames: []string{"sks"},
		columns: []column{
			text("Mode", ".spec.mode"), integer("Activators", ".spec.numActivators"),
			text("ServiceName", ".status.serviceName"), text("PrivateServiceName", ".status.privateServiceName"),
			ready, reason,
			text("Demand", `.metadata.annotations.ebb\.dev/demand`),
			text("Capacity", `.status.annotations.ebb\.dev/capacity`),
			{Name: "Members", Type: "string", JSONPath: `.status.annotations.ebb\.dev/activators`, Priority: 1},
		},
	},
	{
		group: networking, plural: "ingresses", shortNames: []string{"kingress", "king"},
		columns: []column{ready, reason},
	},
	{
		group: networking, plural: "certificates", shortNames: []string{"kcert"},
		columns: []column{ready, reason},
	},
	{group: networking, plural: "clusterdomainclaims", shortNames: []string{"cdc"}, clusterScoped: true},
	{
		group: pool, plural: "capacitypools", shortNames: []string{"pool"}, clusterScoped: true,
		columns: []column{
			text("Resource", ".spec.resource"), text("DeviceClass", ".spec.deviceClass"),
			integer("Capacity", ".status.capacity"), integer("Nodes", ".status.nodes"), integer("Members", ".status.members"),
			ready, reason,
			{Name: "Message", Type: "string", JSONPath: `.status.conditions[?(@.type=="Ready")].message`, Priority: 1},
		},
	},
}
