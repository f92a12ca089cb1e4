"""Confirms the rules on real kubelets: `python -m tools.confirm`."""
