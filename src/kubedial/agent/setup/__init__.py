"""`agent install` and `agent uninstall`. The running agent uses none of this."""
