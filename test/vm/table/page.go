package main

import (
	"fmt"
	"slices"
	"strings"

	"bulkhead/policy"
)

const introduction = `# Guarantees by backend

This is what each backend enforces. The [threat model](threat-model.md#guarantees) says what each guarantee means, and
` + "`bulkhead doctor`" + ` shows which your own host gives. "Yes" means that the receipt had the guarantee, and that every attempt
to break it failed. "No" means that the receipt listed it as missing.
`

const exceptions = `
## Exceptions

- "No /proc" is a container that allows namespaces and no new ` + "`/proc`" + `. "No broker" is a host with no namespaces where
  [the broker cannot start](no-namespaces.md#where-the-broker-cannot-start).
- With neither Landlock nor user namespaces, Bulkhead refuses to run.
- Memory, CPU and processes are [limited](limits.md) wherever a cgroup is delegated, whatever the backend.
`

// columns are the situations that a person can be in.
var columns = []string{"`landlock` (default)", "no namespaces", "no /proc", "no broker", "`bubblewrap`", "`container`", "`host`"}

// column returns the situation in which a result was found.
func (r result) column() string {
	switch {
	case r.Backend != "landlock":
		return "`" + r.Backend + "`"
	case r.Target == "landlock-no-broker":
		return "no broker"
	case !strings.Contains(r.Enforced[policy.Network], "namespace"):
		return "no namespaces"
	case r.Target == "landlock-no-proc":
		return "no /proc"
	}
	return columns[0]
}

func (r result) linux() string {
	version := strings.SplitN(r.Kernel+"..", ".", 3)
	return version[0] + "." + version[1]
}

func page(results []result) string {
	table := "\n| | " + strings.Join(columns, " | ") + " |\n|" + strings.Repeat("---|", len(columns)+1) + "\n"
	notes := exceptions
	type gap struct{ guarantee, kernels string }
	var gaps []gap
	columnsOf := map[gap][]string{}
	for _, g := range slices.DeleteFunc(policy.Guarantees(), policy.Guarantee.IsLimit) {
		table += "| `" + string(g) + "` |"
		for _, column := range columns {
			ran := where(results, func(r result) bool { return r.Passed && r.Refusal == "" && r.column() == column })
			lacking := where(ran, func(r result) bool { return r.Enforced[g] == "" })
			switch {
			case len(ran) == 0:
				table += " not run |"
			case len(lacking) == 0:
				table += " yes |"
			case len(lacking) == len(ran):
				table += " no |"
			default:
				table += " yes* |"
				found := gap{string(g), distinct(lacking, result.linux)}
				if columnsOf[found] == nil {
					gaps = append(gaps, found)
				}
				columnsOf[found] = append(columnsOf[found], `"`+column+`"`)
			}
		}
		table += "\n"
	}
	for _, found := range gaps {
		notes += fmt.Sprintf("- \\* Under %s, `%s` is missing on Linux %s.\n", strings.Join(columnsOf[found], " and "), found.guarantee, found.kernels)
	}
	for _, failed := range where(results, func(r result) bool { return !r.Passed }) {
		notes += fmt.Sprintf("- **The suite failed** for `%s` on `%s`.\n", failed.Target, failed.machine)
	}
	const source = "\nThe page is generated from %d runs of the conformance suite, on Linux %s. [The VM matrix](vm-matrix.md)\nhas the machines and the commands.\n"
	return introduction + table + notes + fmt.Sprintf(source, len(results), distinct(results, result.linux))
}

func where(results []result, holds func(result) bool) []result {
	return slices.DeleteFunc(slices.Clone(results), func(r result) bool { return !holds(r) })
}

// distinct lists the values of a field.
func distinct(results []result, field func(result) string) string {
	var values []string
	for _, r := range results {
		values = append(values, field(r))
	}
	slices.Sort(values)
	return strings.Join(slices.Compact(values), ", ")
}
