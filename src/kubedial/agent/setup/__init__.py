"""Installs and uninstalls the agent. The running agent uses only `remote_uninstall`."""
