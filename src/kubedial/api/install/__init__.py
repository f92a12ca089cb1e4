"""The objects that `kubedial manifests` installs: CRDs, RBAC, policies and workloads."""
