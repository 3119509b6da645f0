"""The subject: tissues, heartbeats, breaths and the motion that they cause."""
