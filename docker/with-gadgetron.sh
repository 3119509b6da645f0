#!/bin/sh
# Starts the warm server that the _connect chains dial, then runs the base image's own entry point.
/usr/local/bin/stillheart serve --gadget-port 9003 &
exec "$@"
