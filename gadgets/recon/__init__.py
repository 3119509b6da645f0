"""The stages that turn what arrives into original images."""
