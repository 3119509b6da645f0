"""The stages that measure the motion of the heart and steer slices."""
