"""The networks and their training. Only these modules import PyTorch."""
