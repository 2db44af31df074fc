"""The emulator: a device that runs PTX text on NumPy, and checks it as it goes."""
