"""A scanner in software: the phantom, its sequences, and clients that send scans to a server."""
