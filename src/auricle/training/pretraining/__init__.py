"""The objectives of the bundled models, which keep a whole catalog on the device and mix scenes there."""
