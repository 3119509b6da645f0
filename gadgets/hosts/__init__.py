"""What feeds a scan to the stages: sockets, sessions, the server and chain XML."""
