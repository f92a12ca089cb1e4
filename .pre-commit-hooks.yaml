- id: kubedial-validate
  name: kubedial validate
  description: Check that a kubelet will start on these configurations and KubeletProfiles.
  entry: kubedial validate
  language: python
  # Narrow, because a file without a kubelet configuration is an error.
  files: |
    (?ix) (^|/) (
        kubelet[-_]?(config|profile)[^/+]* \.(ya?ml|json)
      | kubelet[-_]?(configs|profiles)/.+ \.(ya?ml|json)
      | kubelet\.conf\.d/.+ \.conf
    )$
  exclude: (^|/)kustomization\.ya?ml$
- id: kubedial-validate-all
  name: kubedial validate (whole repository)
  description: Find every kubelet configuration and KubeletProfile in the repository, and check it.
  entry: kubedial validate .
  language: python
  pass_filenames: false
  always_run: true
