"""Pure. What a fleet's kubelets run, which of them stand out, and what is wrong with it."""
