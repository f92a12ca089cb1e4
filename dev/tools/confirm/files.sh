# The functions with which a case of cases.txt writes its other files. They run on a sandbox node.

mkdir -p /case/files && cd /case/files

# pair NAME [OPTION...]: writes a self-signed NAME.crt, and NAME.key.
pair() {
    name=$1 && shift
    [ $# -gt 0 ] || set -- -newkey ec -pkeyopt ec_paramgen_curve:P-256
    openssl req -x509 -nodes -subj /CN=case -keyout "$name.key" -out "$name.crt" "$@" 2> /dev/null
}

# providers ENTRIES [FILE]: writes a CredentialProviderConfig, and the binary of a provider `a`.
providers() {
    mkdir -p bin && ln -sf /bin/true bin/a
    printf 'apiVersion: kubelet.config.k8s.io/v1\nkind: CredentialProviderConfig\nproviders: [%s]\n' \
        "$1" > "${2:-providers}"
}
API='apiVersion: credentialprovider.kubelet.k8s.io/v1'
REST="$API, matchImages: [a.example], defaultCacheDuration: 1m"
TOKENS='serviceAccountTokenAudience: a, requireServiceAccount: true'

# kubeconfig SED_SCRIPT: writes an edited copy of the node's kubeconfig.
kubeconfig() {
    sed "$1" /etc/kubernetes/kubelet.conf > kubeconfig
}

# replace PATH TEXT: puts TEXT in a file of the kubelet's own, until `restore`.
replace() {
    echo "$1" > replaced
    [ ! -e "$1" ] || mv "$1" original
    printf %s "$2" > "$1"
}

restore() {
    if [ -e replaced ]; then
        rm -f "$(cat replaced)"
        [ ! -e original ] && [ ! -L original ] || mv original "$(cat replaced)"
    fi
    rm -r /case/files
}
