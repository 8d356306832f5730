"""Pictures and masks: their geometry, and their decoding by Pillow and by the kernels."""
