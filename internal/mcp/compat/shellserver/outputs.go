package shellserver

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
)

const megabyte = 1 << 20

// join returns an execution's one output, which the original calls combined.
func (t *Set) join(stored store.Record) (joined, error) {
	if stored.Labels[labelQuiet] == "true" {
		return joinOutput(t.history, stored.ID, "")
	}
	return joinOutput(t.history, stored.ID, "\n--- STDERR ---\n")
}

func hasOutput(stored store.Record) bool {
	return stored.Labels[labelServer] != "" && stored.Labels[labelMode] != remoteMode && stored.Status != jobs.Refused && !stored.Terminal
}

func (t *Set) output(id string) (joined, error) {
	if stored, err := t.history.Record(id); err == nil && hasOutput(stored) {
		if combined, err := t.join(stored); err == nil {
			return combined, nil
		}
	}
	return joined{}, notFound("file", id)
}

func (t *Set) openInput(id string) (input io.ReadCloser, err error) {
	combined, err := t.output(id)
	if err == nil && combined.Size() > mostOutput {
		err = fmt.Errorf("it is over %d MiB; send such output to a file", mostOutput/megabyte)
	} else if err == nil {
		input, err = combined.Open()
	}
	if err != nil {
		return nil, faultf("EXECUTION_001", "Failed to read input from output_id %.64s: %v", id, err)
	}
	return input, nil
}

// file is a retained output.
type file struct {
	ID          string `json:"output_id"`
	Type        string `json:"output_type"`
	Name        string `json:"name"`
	Size        int64  `json:"size"`
	Created     string `json:"created_at"`
	Path        string `json:"path"`
	ExecutionID string `json:"execution_id"`

	age     time.Duration // since its command ended
	running bool
}

// files lists the outputs of this server's executions, newest first.
func (t *Set) files() ([]file, error) {
	records, err := t.records(mostRetained, func(r store.Record) bool { return r.Labels[labelServer] == t.serverID && hasOutput(r) })
	files := []file{}
	for _, r := range records {
		if combined, err := t.join(r); err == nil {
			// An output is no file that a command could open, so its path is only a name.
			files = append(files, file{ID: r.ID, Type: "combined", Name: "output_" + r.ID + ".txt", Size: combined.Size(), Created: compat.Time(r.Started),
				Path: "bulkhead:output/" + r.ID, ExecutionID: r.ID, age: time.Since(r.Ended), running: r.Status == jobs.Running})
		}
	}
	return files, err
}

// namePattern matches in any case, as a substring, or as a regex if it is one.
func namePattern(pattern string) func(name string) bool {
	expression, err := regexp.Compile("(?i)" + pattern)
	return func(name string) bool {
		return strings.Contains(strings.ToLower(name), strings.ToLower(pattern)) || (err == nil && expression.MatchString(name))
	}
}

type listOutputsArguments struct {
	Type        string `json:"output_type" enum:"stdout,stderr,combined,log,all" doc:"An execution has one output, which is combined."`
	ExecutionID string `json:"execution_id"`
	Pattern     string `json:"name_pattern" max:"1000" doc:"A substring or regex, in any case."`
	Limit       int    `json:"limit" default:"100" min:"1" max:"1000"`
}

func (t *Set) listOutputs(_ context.Context, _ *mcp.Call, a listOutputsArguments) (any, error) {
	files, err := t.files()
	matches := namePattern(a.Pattern)
	files = slices.DeleteFunc(files, func(f file) bool {
		return !slices.Contains([]string{"", "all", f.Type}, a.Type) || (a.ExecutionID != "" && a.ExecutionID != f.ExecutionID) || !matches(f.Name)
	})
	return object{"files": files[:min(a.Limit, len(files))], "total_count": len(files)}, err
}

type readArguments struct {
	ID       string `json:"output_id" required:"true" min:"1"`
	Offset   int64  `json:"offset" default:"0" min:"0" doc:"In bytes."`
	Size     int    `json:"size" default:"8192" min:"1" max:"10485760" doc:"Bytes to read. Add the result's size to offset for the next part."`
	Encoding string `json:"encoding" default:"utf-8" doc:"utf-8, ascii, latin1, binary, base64 or hex."`
}

func (t *Set) readOutput(_ context.Context, _ *mcp.Call, a readArguments) (any, error) {
	combined, err := t.output(a.ID)
	if err != nil {
		return nil, err
	}
	data, err := combined.Read(a.Offset, a.Size)
	if err != nil {
		return nil, err
	}
	var content string
	switch encoding := strings.ToLower(a.Encoding); encoding {
	case "utf-8", "utf8":
		if whole := jobs.WholeRunes(data); whole > 0 && a.Offset+int64(len(data)) < combined.Size() {
			data = data[:whole]
		}
		content = string(data)
	case "base64":
		content = base64.StdEncoding.EncodeToString(data)
	case "hex":
		content = hex.EncodeToString(data)
	case "ascii", "latin1", "binary":
		runes := make([]rune, len(data))
		for i, b := range data {
			if runes[i] = rune(b); encoding == "ascii" {
				runes[i] &= 0x7f
			}
		}
		content = string(runes)
	default:
		return nil, &mcp.BadArgument{Path: "encoding", Problem: "must be utf-8, ascii, latin1, binary, base64 or hex"}
	}
	return object{"output_id": a.ID, "content": content, "size": len(data), "total_size": combined.Size(),
		"is_truncated": a.Offset+int64(len(data)) < combined.Size(), "encoding": a.Encoding}, nil
}

type deleteArguments struct {
	IDs     []string `json:"output_ids" required:"true" min:"1" max:"10000"`
	Confirm bool     `json:"confirm" required:"true" doc:"Must be true."`
}

func (t *Set) deleteOutputs(_ context.Context, _ *mcp.Call, a deleteArguments) (any, error) {
	if !a.Confirm {
		return nil, faultf("SYSTEM_001", "Deletion must be confirmed: send confirm as true")
	}
	deleted, failed := []string{}, []string{}
	for _, id := range a.IDs {
		if _, err := t.output(id); err == nil && t.history.DeleteOutput(id) == nil {
			deleted = append(deleted, id)
		} else {
			failed = append(failed, id)
		}
	}
	return object{"deleted_files": deleted, "failed_files": failed, "total_deleted": len(deleted)}, nil
}

func totalSize(files []file) (size int64) {
	for _, f := range files {
		size += f.Size
	}
	return size
}

func megabytes(files []file) float64 { return math.Round(float64(totalSize(files))/megabyte*100) / 100 }

func ids(files []file) []string {
	list := make([]string, len(files))
	for i, f := range files {
		list[i] = f.ID
	}
	return list
}

func (f file) olderThan(hours float64) bool { return !f.running && f.age.Hours() > hours }

func positive(name string, value float64) error {
	if value <= 0 {
		return &mcp.BadArgument{Path: name, Problem: "must be above 0"}
	}
	return nil
}

type suggestArguments struct {
	MaxSize  float64 `json:"max_size_mb" default:"50" min:"0" doc:"Recommend nothing below this size."`
	MaxAge   float64 `json:"max_age_hours" default:"24" min:"0"`
	Warnings bool    `json:"include_warnings" default:"true" doc:"false gives only the size and the count."`
}

func (t *Set) suggestCleanup(_ context.Context, _ *mcp.Call, a suggestArguments) (any, error) {
	files, err := t.files()
	if err := cmp.Or(positive("max_size_mb", a.MaxSize), positive("max_age_hours", a.MaxAge), err); err != nil {
		return nil, err
	}
	result := object{"current_directory_size_mb": megabytes(files), "current_file_count": len(files)}
	if candidates := cleanupCandidates(files, a); a.Warnings && len(candidates) > 0 {
		result["recommendations"] = object{"cleanup_candidates": ids(candidates), "estimated_savings_mb": megabytes(candidates),
			"warning":          fmt.Sprintf("%d outputs take %.2f MB.", len(files), megabytes(files)),
			"suggested_action": "Pass cleanup_candidates to delete_execution_outputs."}
	}
	return result, nil
}

// cleanupCandidates picks the old outputs and, if those are few, the unusually large ones.
func cleanupCandidates(files []file, a suggestArguments) []file {
	const manyFiles, few, most = 1000, 10, 20
	total := totalSize(files)
	if float64(total)/megabyte <= a.MaxSize && len(files) <= manyFiles {
		return nil
	}
	candidates := slices.DeleteFunc(slices.Clone(files), func(f file) bool { return !f.olderThan(a.MaxAge) })
	if slices.Reverse(candidates); len(candidates) < few {
		for _, f := range files {
			if !f.running && !f.olderThan(a.MaxAge) && f.Size*int64(len(files)) > 3*total {
				candidates = append(candidates, f)
			}
		}
	}
	return candidates[:min(most, len(candidates))]
}

type cleanUpArguments struct {
	MaxAge   float64 `json:"max_age_hours" default:"24" min:"0"`
	DryRun   bool    `json:"dry_run" default:"true" doc:"Only list what would be deleted."`
	Preserve int     `json:"preserve_recent" default:"10" min:"1" doc:"Keep this many of the newest, whatever their age."`
}

func (t *Set) cleanUp(_ context.Context, _ *mcp.Call, a cleanUpArguments) (any, error) {
	files, err := t.files()
	if err := cmp.Or(positive("max_age_hours", a.MaxAge), err); err != nil {
		return nil, err
	}
	var deleted, preserved []file
	for i, f := range files {
		if i >= a.Preserve && f.olderThan(a.MaxAge) && (a.DryRun || t.history.DeleteOutput(f.ID) == nil) {
			deleted = append(deleted, f)
		} else {
			preserved = append(preserved, f)
		}
	}
	return object{"deleted_files": ids(deleted), "preserved_files": ids(preserved), "space_freed_mb": megabytes(deleted), "dry_run": a.DryRun}, nil
}
