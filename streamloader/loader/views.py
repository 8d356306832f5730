"""What trainers look for on a PyTorch `DataLoader`: a sampler, a batch sampler and a dataset."""

import functools
import sys
from typing import Any, NoReturn, Protocol

from streamloader.pipeline.settings import Settings

_NO_INDICES = (
    "A streamloader.Loader has no indices to give, so no DataLoader can be made from its sampler. "
    "Loop over the loader itself. In place of accelerate's skip_first_batches function, load the "
    "loader's state, or call that method of streamloader.trainers.accelerate.Accelerator."
)


class _Loader(Protocol):
    _settings: Settings

    def __len__(self) -> int: ...

    def set_epoch(self, epoch: int) -> None: ...

    def _samples(self, of_all_ranks: bool) -> int: ...


class _View:
    def __init__(self, loader: _Loader) -> None:
        self._loader = loader

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> NoReturn:
        raise TypeError(_NO_INDICES)

    def set_epoch(self, epoch: int) -> None:
        """`Loader.set_epoch`, unless the loader has no such epoch.

        Lightning also tells a loader for one pass of testing how many epochs the model has had.
        """
        if (epochs := self._loader._settings.epochs) is None or epoch < epochs:
            self._loader.set_epoch(epoch)


class DatasetView(_View):
    """Its length is the samples in an epoch, of all ranks together."""

    def __len__(self) -> int:
        return self._loader._samples(of_all_ranks=True)


class Sampler(_View):
    """Its length is the samples in an epoch of this rank."""

    def __len__(self) -> int:
        return self._loader._samples(of_all_ranks=False)


class BatchSampler(_View):
    """Its length is the batches in an epoch of this rank."""

    def __init__(self, loader: _Loader) -> None:
        super().__init__(loader)
        self.sampler = sampler(loader)
        self.batch_size = loader._settings.batch_size
        self.drop_last = loader._settings.last_batch == "drop"

    def __len__(self) -> int:
        return len(self._loader)


def sampler(loader: _Loader) -> Sampler:
    """Lightning's `overfit_batches` builds a new `DataLoader` unless it is a sequential one."""
    sequential = getattr(sys.modules.get("torch.utils.data"), "SequentialSampler", object)
    return _also(sequential)(loader)


@functools.cache
def _also(base: Any) -> type[Sampler]:
    return type(Sampler.__name__, (Sampler, base), {"__module__": __name__})
