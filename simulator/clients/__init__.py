"""Clients that send scans to a server."""
