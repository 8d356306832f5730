"""Support for Lightning, Transformers and accelerate. Importing streamloader imports none of it."""
