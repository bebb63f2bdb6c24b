package kubernetes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
)

// pod is the part of the cluster's record that the backend reads.
type pod struct {
	Metadata struct{ Name, DeletionTimestamp string }
	Spec     struct {
		HostNetwork, HostPID, HostIPC bool
		Containers                    []struct {
			Name         string
			VolumeMounts []struct{ Name, MountPath string }
			Env          []struct{ Name string }
			EnvFrom      []struct{}
		}
	}
	Status struct {
		Phase, Reason, Message string
		Conditions             []struct{ Type, Status, Reason, Message string }
		InitContainerStatuses  []containerStatus
		ContainerStatuses      []containerStatus
	}
}

type containerStatus struct {
	Name, ImageID string
	State         struct {
		Running    *struct{}
		Waiting    *struct{ Reason, Message string }
		Terminated *struct {
			Reason, Message string
			ExitCode        int
		}
	}
}

func (p pod) container(name string) containerStatus {
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if c.Name == name {
			return c
		}
	}
	return containerStatus{}
}

// doomed says why the pod will not come to run, or has stopped running.
func (p pod) doomed() string {
	if p.Status.Reason != "" && p.Status.Phase == "Failed" {
		return explained(p.Status.Reason, p.Status.Message)
	}
	if p.Metadata.DeletionTimestamp != "" {
		return "it was deleted"
	}
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		switch waiting, ended := c.State.Waiting, c.State.Terminated; {
		case waiting != nil && !slices.Contains([]string{"", "PodInitializing", "ContainerCreating"}, waiting.Reason):
			return explained(waiting.Reason, waiting.Message)
		case ended != nil && ended.Reason == "StartError":
			return explained(ended.Reason, ended.Message)
		case ended != nil && (ended.ExitCode != 0 || c.Name == sandboxName): // its message is a file that commands can write
			return fmt.Sprintf("its %s container ended with status %d (%s)", plain(c.Name), ended.ExitCode, plain(ended.Reason))
		}
	}
	return ""
}

// unschedulable gives the scheduler's reason for finding no node.
func (p pod) unschedulable() string {
	for _, c := range p.Status.Conditions {
		if c.Type == "PodScheduled" && c.Status == "False" {
			return explained(c.Reason, c.Message)
		}
	}
	return ""
}

// digest names the image that the node ran.
func (p pod) digest() string {
	if _, sum, ok := strings.Cut(p.container(sandboxName).ImageID, "sha256:"); ok {
		return "sha256:" + sum
	}
	return ""
}

type event struct {
	Type, Reason, Message string
	LastTimestamp         time.Time
}

// stuck returns the kubelet's latest news if that is a failure. Some, such as an unknown runtime, are told no other way.
func stuck(events []event) string {
	events = slices.DeleteFunc(events, func(e event) bool {
		return e.Reason == "FailedScheduling" || e.Type == "Warning" && !strings.HasPrefix(e.Reason, "Failed")
	})
	slices.SortStableFunc(events, func(a, b event) int { return a.LastTimestamp.Compare(b.LastTimestamp) })
	if n := len(events); n > 0 && events[n-1].Type == "Warning" {
		return explained(events[n-1].Reason, events[n-1].Message)
	}
	return ""
}

func explained(reason, message string) string {
	return plain(strings.TrimSuffix(cmp.Or(reason, "failed")+": "+message, ": "))
}

// plain makes text from the cluster or a pod fit for one line of a message.
func plain(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == ' ' })
	return strings.TrimSuffix(fmt.Sprintf("%.600s", strings.Join(words, " ")), ".")
}
