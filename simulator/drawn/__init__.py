"""Drawn slices of the chest, from which the segmenting network learns. No scan and no outside label is involved.

They owe nothing to the moving thorax of the rest of the simulator, which can therefore test the network. Every range
and share in this package is empirical, and meant to be wider than what patients and scanners give. The shipped
weights were trained with them, so a change to one needs a new training.
"""
