# scripts/dist runs GoReleaser with this. Every time in it is the commit's, so that a commit always gives the same bytes.
version: 2
project_name: bulkhead

snapshot:
  version_template: '{{ .Env.VERSION }}'

before:
  hooks:
    - go run ./packaging -version {{ .Version }} -date {{ .Env.SOURCE_DATE_EPOCH }} -out .cache/release linux darwin windows

builds:
  - main: ./cmd/bulkhead
    env: [CGO_ENABLED=0]
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64]
    flags: [-trimpath]
    ldflags: ['-s -w -X bulkhead/internal/cli.version={{ .Version }}']
    mod_timestamp: '{{ .Env.SOURCE_DATE_EPOCH }}'

archives:
  - name_template: &name 'bulkhead_{{ .Version }}_{{ .Os }}_{{ .Arch }}'
    wrap_in_directory: true
    format_overrides:
      - {goos: windows, formats: [zip]}
    builds_info: {owner: root, group: root, mode: 0755, mtime: '{{ .Env.DATE }}'}
    files:
      - src: '.cache/release/{{ .Os }}'
        dst: .
        info: {owner: root, group: root, mtime: '{{ .Env.DATE }}'}

nfpms:
  - file_name_template: *name
    formats: [deb, rpm]
    section: devel
    maintainer: The Bulkhead authors
    license: MIT
    description: |
      Sandboxed command execution for AI agents
      Runs shell commands in a kernel sandbox, from the command line or over MCP,
      and returns a receipt of the isolation that was in force.
    recommends: [bubblewrap]
    mtime: '{{ .Env.DATE }}'
    rpm: {buildhost: localhost}
    contents:
      - {src: .cache/release/linux/man/bulkhead.1.gz, dst: /usr/share/man/man1/bulkhead.1.gz}
      - {src: .cache/release/linux/completions/bulkhead.bash, dst: /usr/share/bash-completion/completions/bulkhead}
      - {src: .cache/release/linux/completions/bulkhead.fish, dst: /usr/share/fish/vendor_completions.d/bulkhead.fish}
      - {src: .cache/release/linux/completions/_bulkhead, dst: /usr/share/zsh/vendor-completions/_bulkhead, packager: deb}
      - {src: .cache/release/linux/completions/_bulkhead, dst: /usr/share/zsh/site-functions/_bulkhead, packager: rpm}
      - {src: .cache/release/linux/LICENSE, dst: /usr/share/doc/bulkhead/copyright}
      - {src: .cache/release/linux/THIRD-PARTY-LICENSES, dst: /usr/share/doc/bulkhead/THIRD-PARTY-LICENSES}
      - {src: .cache/release/linux/docs, dst: /usr/share/doc/bulkhead/docs, type: tree}
      - {src: .cache/release/linux/deploy, dst: /usr/share/doc/bulkhead/deploy, type: tree}

checksum:
  name_template: SHA256SUMS

release:
  disable: true
