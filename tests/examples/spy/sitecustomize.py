"""Notes what loaders deliver, and kills a rank once, in any process with this on its path.

So the examples need no hooks for their tests, and a launcher's workers are watched too.
"""

import gc
import json
import os
import signal
from pathlib import Path

from streamloader import Loader

gc.set_threshold(100_000)  # or collections take a good part of importing a framework

FOLDER = Path(os.environ["SPY_FOLDER"])
KILL_AFTER = int(os.environ["SPY_KILL_AFTER"])
_new_loop = Loader.__iter__


class Watched:
    delivered = 0
    life = None  # 0 until the kill, and 1 in processes that begin their work after it

    def __init__(self, loader):
        self.loader, self.loop = loader, _new_loop(loader)
        self.trains = bool(loader._settings.shuffle)

    def __iter__(self):
        return self

    def __aiter__(self):
        return self

    def __next__(self):
        self.die_if_due()
        return self.noted(next(self.loop))

    async def __anext__(self):
        self.die_if_due()
        return self.noted(await anext(self.loop))

    def die_if_due(self):
        if Watched.life is None:
            Watched.life = int((FOLDER / "killed").exists())
        is_due = self.trains and (Watched.life, Watched.delivered) == (0, KILL_AFTER)
        if is_due and os.environ.get("RANK", "0") == "0":
            (FOLDER / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    def noted(self, batch):
        if self.trains:
            Watched.delivered += 1
            if "input_ids" in batch:
                keys = batch["input_ids"][:, 0].tolist()
            elif "__key__" in batch:
                pairs = zip(batch["__key__"], batch["__valid__"].tolist(), strict=True)
                keys = [int(key) for key, valid in pairs if valid]
            else:
                keys = []
            state = self.loader.state_dict()
            note = {"life": Watched.life, "epoch": state["epoch"], "batch": state["batch"]}
            with (FOLDER / "batches").open("a") as notes:
                notes.write(json.dumps(note | {"keys": keys}) + "\n")
        return batch


Loader.__iter__ = Loader.__aiter__ = lambda loader: Watched(loader)
