"""Transformers' `Trainer`, which takes a `Loader` wherever it takes a dataset."""

from .trainer import Trainer

__all__ = ["Trainer"]
