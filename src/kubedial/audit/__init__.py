"""Groups nodes by what their kubelets run, and finds the odd and the unsafe. It does no I/O."""
