name: CI
on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    # The tests start real nodes, which needs root, and are written for Debian's packages.
    container:
      image: python:3.11-bookworm
      options: --privileged --cgroupns=host
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade tests build the first release.
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  publish:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ${{ vars.REGISTRY || 'ghcr.io' }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build
        run: |
          echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          make release IMAGE="$REGISTRY/${GITHUB_REPOSITORY,,}" \
            REPOSITORY="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - name: Check that the tag is the version that was built
        run: test -e "dist/release/kubedial-${GITHUB_REF_NAME#v}.tgz"
      - name: Push the image and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          skopeo login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          skopeo copy --all "oci-archive:dist/release/kubedial-$version.image.tar" \
            "docker://$IMAGE:$version"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/release/kubedial-$version.tgz" "oci://$IMAGE/charts"
      - name: Make the release
        run: gh release create "$GITHUB_REF_NAME" dist/release/* --verify-tag --notes "See CHANGELOG.md."
