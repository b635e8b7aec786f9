"""The train, tune and calibrate workflows."""
