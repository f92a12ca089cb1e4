# Copy this to .github/workflows/, and replace OWNER with the owner of your kubedial repository.
name: Kubelet settings
on: pull_request

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    env:
      # Pull requests from forks get no secret, so they are only validated.
      HAS_CLUSTER: ${{ secrets.READ_ONLY_KUBECONFIG != '' }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Write a kubeconfig that may only read
        env:
          CONTENT: ${{ secrets.READ_ONLY_KUBECONFIG }}
        run: |
          (umask 077 && printf '%s\n' "$CONTENT" >"$RUNNER_TEMP/kubeconfig")
          echo "KUBECONFIG=$RUNNER_TEMP/kubeconfig" >>"$GITHUB_ENV"
      - uses: OWNER/kubedial@v0.1.0
        with:
          kubelet-version: "1.34"
          strict: true
          plan: ${{ env.HAS_CLUSTER == 'true' && 'profiles' || '' }}
          prune: true
