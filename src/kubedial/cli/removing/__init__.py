"""The two halves of `kubedial uninstall`."""
