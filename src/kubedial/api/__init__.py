"""The objects of kubedial.io as types. CRDs and RBAC are generated from them."""
