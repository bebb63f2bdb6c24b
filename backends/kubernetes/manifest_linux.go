package kubernetes

import (
	"fmt"
	"math"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"bulkhead/backends"
	"bulkhead/backends/kubernetes/agent"
	"bulkhead/backends/launch"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// The pod's containers.
const (
	loaderName  = "loader"
	sandboxName = "sandbox"
)

// maxProtected bounds the mounts that the kubelet makes, one program run each.
const maxProtected = 200

// layout is what the sandbox container mounts of the copy.
type layout struct {
	// plan has the workspace and the granted trees, each before what is protected in it.
	plan mounts.Plan
	// subPaths says where each mount's source lies in the loader's volume, by target.
	subPaths map[string]string
}

func layOut(p policy.Policy, files backends.Files) (layout, error) {
	grants, err := mounts.Grants(p)
	if err != nil {
		return layout{}, err
	}
	l := layout{subPaths: map[string]string{}}
	for _, m := range grants {
		if m.Kind == mounts.Bind && files.Has(m.Source) {
			m.ID = mounts.FileID{}
			l.add(m, "tree-"+strconv.Itoa(len(l.plan)))
		}
	}
	trees := len(l.plan)
	for _, match := range mounts.Scan(p) {
		holder, _ := l.plan.Holder(match.Real)
		inside := strings.TrimPrefix(match.Real, holder.Source)
		if match.Hidden || !holder.Writable || !files.Has(match.Real) {
			continue
		}
		subPath := path.Join(l.subPaths[holder.Target], inside)
		l.add(mounts.Mount{Kind: mounts.Protect, Target: path.Join(holder.Target, inside)}, subPath)
		// A directory that is a mount point anywhere cannot be renamed. Pinned in the other view of the volume, it makes
		// no boundary in the workspace at which rename would fail.
		for dir := path.Dir(subPath); strings.Contains(dir, "/"); dir = path.Dir(dir) {
			l.add(mounts.Mount{Kind: mounts.Pin, Target: path.Join(agent.Dir, dir)}, dir)
		}
	}
	if len(l.plan)-trees > maxProtected {
		return l, fmt.Errorf("over %d paths are to be read-only, each a mount in the pod; protect their directories instead", maxProtected)
	}
	for _, m := range l.plan {
		if !utf8.ValidString(m.Target) {
			return l, fmt.Errorf("cannot mount %q: its name is not UTF-8; rename it", m.Target)
		}
	}
	slices.SortStableFunc(l.plan, func(a, b mounts.Mount) int { return len(a.Target) - len(b.Target) })
	return l, nil
}

func (l *layout) add(m mounts.Mount, subPath string) {
	if l.subPaths[m.Target] == "" {
		l.plan, l.subPaths[m.Target] = append(l.plan, m), subPath
	}
}

// private are the writable places that are not the workspace.
func private() mounts.Plan {
	return mounts.Plan{{Kind: mounts.Tmpfs, Target: "/dev/shm", Writable: true}, {Kind: mounts.Tmpfs, Target: "/tmp", Writable: true}}
}

type object = map[string]any

// manifest is the pod. The loader, whose image has a shell, takes in this binary and the files, so that the user's image
// needs nothing at all.
func manifest(name string, p policy.Policy, l layout, loader string) object {
	scratch, volumes := object{}, []object{{"name": "files", "emptyDir": object{}}}
	volumeMounts := []object{{"name": "files", "mountPath": agent.Dir, "readOnly": true}}
	if p.Limits.TmpSize > 0 { // only in memory does a write past the size fail, rather than get the pod evicted
		scratch = object{"medium": "Memory", "sizeLimit": strconv.FormatInt(int64(p.Limits.TmpSize), 10)}
		volumes = append(volumes, object{"name": "shm", "emptyDir": scratch})
		volumeMounts = append(volumeMounts, object{"name": "shm", "mountPath": "/dev/shm"})
	}
	if l.subPaths["/tmp"] == "" {
		volumeMounts = append(volumeMounts, object{"name": "tmp", "mountPath": "/tmp"})
	}
	for _, m := range l.plan {
		volumeMounts = append(volumeMounts, object{"name": "files", "mountPath": m.Target, "subPath": l.subPaths[m.Target], "readOnly": !m.Writable})
	}
	container := func(name, image string, volumeMounts []object, command ...string) []object {
		return []object{{
			"name": name, "image": image, "command": command, "workingDir": "/", "volumeMounts": volumeMounts, "resources": resources(p.Limits),
			"securityContext": object{"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": object{"drop": []string{"ALL"}}},
		}}
	}
	network := "none"
	if p.Net.Open {
		network = "open"
	}
	await := fmt.Sprintf("until [ -e %s ]; do sleep 0.1; done", agent.ReadyFile)
	spec := object{
		"restartPolicy": "Never", "automountServiceAccountToken": false, "enableServiceLinks": false, "terminationGracePeriodSeconds": 1,
		"nodeSelector": object{"kubernetes.io/os": "linux", "kubernetes.io/arch": runtime.GOARCH}, // it runs this very binary
		"securityContext": object{"runAsNonRoot": true, "runAsUser": launch.Nobody, "runAsGroup": launch.Nobody,
			"seccompProfile": object{"type": "RuntimeDefault"}},
		"volumes": append(volumes, object{"name": "tmp", "emptyDir": scratch}),
		// The outer shell stays process 1, which timeout could not end.
		"initContainers": container(loaderName, loader, []object{{"name": "files", "mountPath": agent.Dir}},
			"sh", "-c", fmt.Sprintf("timeout %.0f sh -c '%s'; [ -e %s ]", stepWithin.Seconds(), await, agent.ReadyFile)),
		"containers": container(sandboxName, p.Image, volumeMounts, agent.Binary, agent.Arg, agent.Keep),
	}
	if p.Runtime != "" {
		spec["runtimeClassName"] = p.Runtime
	}
	return object{"apiVersion": "v1", "kind": "Pod", "spec": spec, "metadata": object{
		"name": name, "labels": object{"app.kubernetes.io/managed-by": "bulkhead", "bulkhead/network": network}}}
}

func resources(l policy.Limits) object {
	wanted, limits := podLimits(l), object{}
	if wanted.Memory > 0 {
		limits["memory"] = strconv.FormatInt(int64(wanted.Memory), 10)
	}
	if wanted.CPUs > 0 {
		limits["cpu"] = fmt.Sprintf("%.0fm", math.Round(wanted.CPUs*1000))
	}
	return object{"limits": limits} // the cluster makes the requests the same
}
