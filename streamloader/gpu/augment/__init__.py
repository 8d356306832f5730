"""Augments 8-bit images on the device, and normalises them."""
