name: kubedial
description: Check kubelet settings in a pull request, and show what merging would do to a cluster.
branding: {icon: sliders, color: blue}

inputs:
  paths:
    description: The files or directories to validate, one on each line.
    default: .
  kubelet-version:
    description: The kubelet release to validate for, such as "1.34". Put it in quotes.
  strict:
    description: Whether warnings fail the check, and a plan that would not reach every node.
    default: "false"
  plan:
    description: A file or directory of KubeletProfiles to plan. This needs a kubeconfig.
  prune:
    description: Whether the plan counts each profile that the files lack as deleted.
    default: "false"

outputs:
  plan-file:
    description: The file that holds the plan as Markdown. The job's summary has the same text.
    value: ${{ steps.plan.outputs.file }}

# Inputs reach the scripts only as variables, so that none can become a command.
runs:
  using: composite
  steps:
    - name: Install kubedial
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/kubedial"
        "$RUNNER_TEMP/kubedial/bin/pip" install --quiet \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"

    - name: Validate
      shell: bash
      env:
        PATHS: ${{ inputs.paths }}
        RELEASE: ${{ inputs.kubelet-version }}
        STRICT: ${{ inputs.strict }}
      run: |
        paths=()
        while read -r path; do
          if [ -n "$path" ]; then paths+=("${path/#-/./-}"); fi
        done <<<"$PATHS"
        "$RUNNER_TEMP/kubedial/bin/kubedial" validate -o github "--strict=$STRICT" \
          ${RELEASE:+"--kubelet-version=$RELEASE"} "${paths[@]}"

    - name: Plan
      id: plan
      if: inputs.plan != ''
      shell: bash
      env:
        PLAN: ${{ inputs.plan }}
        PRUNE: ${{ inputs.prune }}
        STRICT: ${{ inputs.strict }}
      run: |
        file="$RUNNER_TEMP/kubedial-plan.md"
        echo "file=$file" >>"$GITHUB_OUTPUT"
        "$RUNNER_TEMP/kubedial/bin/kubedial" plan -o markdown "--strict=$STRICT" "--prune=$PRUNE" \
          "--filename=$PLAN" | tee "$file" | tee -a "$GITHUB_STEP_SUMMARY"
