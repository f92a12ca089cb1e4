"""Seeded changes and faults on real nodes, with kubedial's eight promises checked throughout."""
