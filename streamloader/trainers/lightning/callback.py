"""Keeps Lightning's training loaders at the right place, from epoch to epoch and on resuming."""

from typing import Any

from streamloader.loader.loader import Loader

from .checkpoint import Resumption, first, is_ours, take
from .follower import Follower


class LoaderCallback:
    """Puts a `Follower` in the place of each `Loader`, and does nothing where there is none."""

    def __init__(self) -> None:
        self._followers: list[Follower] = []
        self._resumption: Resumption | None = None
        self._has_loaded = False  # any checkpoint, with or without a loader's state
        # The last epoch's states, each with its loader if that still stands just there.
        self._before: list[tuple[Any, Loader | None]] = []

    def on_load_checkpoint(self, trainer: Any, _: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            self._resumption, self._has_loaded = take(checkpoint), True

    def on_train_start(self, trainer: Any, _: Any) -> None:
        loop, saved, self._resumption = trainer.fit_loop, self._resumption, None
        has_loaded, self._has_loaded = self._has_loaded, False
        if saved is not None:
            loop.setup_data()  # a reload that is due would otherwise follow this hook
        if not self._follow(loop):
            return
        if saved is None:
            if has_loaded and trainer.current_epoch:
                for follower in self._followers:
                    follower.begin_epoch(trainer.current_epoch)
                self._before = []
                iter(loop._data_fetcher)
        elif saved.begins_epoch:
            self._before = [(state, None) for state in filter(is_ours, saved.states)]
            for loader, state in zip(_stateful(loop), saved.states, strict=False):
                if not (isinstance(loader, Follower) or is_ours(state)):
                    loader.load_state_dict(state)
            for part in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
                part._restarting = part._resuming_from_checkpoint = False
                getattr(part, "reset_restart_stage", bool)()  # from Lightning 2.5 on
        else:
            self._before = []
            self._go_on_within_epoch(loop, saved)

    def on_train_epoch_start(self, trainer: Any, _: Any) -> None:
        self._follow(trainer.fit_loop)
        before, self._before = self._before, []
        if not trainer.current_epoch:  # Lightning's loop over the loaders has begun already
            return
        for number, follower in enumerate(self._followers):
            if trainer.overfit_batches:
                follower.begin_epoch(0)
            elif number < len(before):
                state, loader = before[number]
                follower.begin_after(state, loader is follower.loader)
            else:
                follower.begin_epoch(trainer.current_epoch)

    def on_train_epoch_end(self, *_: Any) -> None:
        self._before = [(f.state(), None if f.is_ahead else f.loader) for f in self._followers]

    def on_validation_end(self, trainer: Any, _: Any) -> None:
        """Rewinds a loader that has `epochs=`, which would leave later validations empty."""
        if trainer.state.fn == "fit":
            for loader in trainer.fit_loop.epoch_loop.val_loop._combined_loader.flattened:
                if isinstance(loader, Loader) and loader._settings.epochs is not None:
                    loader.set_epoch(0)

    def _go_on_within_epoch(self, loop: Any, saved: Resumption) -> None:
        loaders, counts = loop._combined_loader, loop.epoch_loop.batch_progress.current
        loaders._load_state_dicts(saved.states)
        states = dict(zip(map(id, _stateful(loop)), saved.states, strict=True))
        # Lightning ends an epoch by its count, which is off with other ranks or another batch size.
        for follower in self._followers:
            if (left := follower.batches_left()) is not None and len(follower) == loop.max_batches:
                shift = len(follower) - left - counts.processed
                vars(counts).update({name: n + shift for name, n in vars(counts).items()})
                break
        iter(loop._data_fetcher)
        loop._data_fetcher.done |= not saved.has_batches_left
        # With no length, it ends once every loader has run out, and does not save which ones have.
        if has_run_out := getattr(loaders._iterator, "_consumed", None):
            for number, loader in enumerate(loaders.flattened):
                if isinstance(loader, Follower):
                    has_run_out[number] |= first(states[id(loader)])["batch"] < counts.processed

    def _follow(self, loop: Any) -> list[Follower]:
        """Changes the list in place, so that `trainer.train_dataloader` stays what it was."""
        loaders = loop._combined_loader.flattened
        for number, loader in enumerate(loaders):
            if isinstance(loader, Follower) and loader not in self._followers:
                loader = loader.loader  # from another trainer, in the user's own CombinedLoader
            if isinstance(loader, Loader):
                ahead = getattr(loop._data_fetcher, "batches", None)
                counts = loop.epoch_loop.batch_progress.total
                follower = Follower(loader, None if ahead is None else counts, len(ahead or ()))
                loaders[number] = follower
                if loops := loop._combined_loader._iterator.iterators:
                    loops[number] = follower.followed(loops[number])
        self._followers = [loader for loader in loaders if isinstance(loader, Follower)]
        return self._followers


def _stateful(loop: Any) -> list[Any]:
    """The training loaders whose states Lightning saves."""
    loaders = loop._combined_loader.flattened
    return [x for x in loaders if hasattr(x, "state_dict") and hasattr(x, "load_state_dict")]
