"""On one rank, where a loader may have no length, so that Lightning reads a batch ahead."""

import functools
import pickle

import pytest

import streamloader as sl

from . import data

pl = pytest.importorskip("lightning.pytorch")
torch = pytest.importorskip("torch")

from .fitting import Failure, Fit, resumes  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

EVERY_STEP = {"every_n_train_steps": 1}


@pytest.fixture(params=["indexed", "filtered"])
def make(request, folder):
    """An epoch has three batches. Only the first kind knows that."""
    options = {"batches_per_epoch": None, "batch_size": 13 if request.param == "indexed" else 10}
    return functools.partial(data.loader, folder, request.param, **options)


def plain(loader, epochs=3):
    return [batch["number"].tolist() for _ in range(epochs) for batch in loader]


@pytest.mark.parametrize("saving", [None, EVERY_STEP], ids=["epochs", "steps"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_steps": 9},
        {"reload_dataloaders_every_n_epochs": 1, "estimates": True},
        {"accumulate_grad_batches": 2},
        {"val_check_interval": 1},
        {"limit_train_batches": 9},
    ],
    ids=lambda options: "-".join(options),
)
def test_every_checkpoint_resumes_exactly(folder, make, saving, options):
    whole = resumes(folder, make, saving, slice(4), **options)
    assert whole.batches == plain(make())[: options.get("max_steps")]


def test_a_run_that_max_steps_cut_short_goes_on_within_its_epoch(folder, make):
    whole, short = Fit(folder, make), Fit(folder, make, max_steps=5)
    short.trainer.save_checkpoint(folder / "after.ckpt")
    for path in (list(short.saved)[-1], folder / "after.ckpt"):
        assert Fit(folder, make, path).seen == whole.seen[5:]
        assert Fit(folder, make, path, max_steps=9).seen == whole.seen[5:9]


@pytest.mark.parametrize("options", [{}, {"max_steps": 9}])
def test_a_run_may_be_resumed_after_every_step(folder, make, options):
    whole, path = Fit(folder, make, **options), None
    for done in range(8):
        rest = Fit(folder, make, path, EVERY_STEP, **options)
        assert rest.seen == whole.seen[done:]
        path = next(path for path, count in rest.saved.items() if count == 1)


@pytest.mark.parametrize("done", [0, 2, 3, 4])
def test_the_batch_of_a_step_that_failed_is_trained_on_again(folder, make, done):
    def fail(fit):
        if len(fit.seen) == done:
            fit.trainer.save_checkpoint(folder / "failed.ckpt")
            raise Failure

    Fit(folder, make, before_step=fail)
    assert Fit(folder, make, folder / "failed.ckpt").seen == Fit(folder, make).seen[done:]


def test_a_shorter_loader_that_goes_round_resumes_too(folder):
    def make():
        return [data.loader(folder, "indexed", batch_size=size) for size in (8, 13)]

    resumes(folder, make, EVERY_STEP, slice(4, 8))


def test_loaders_with_no_length_remember_which_have_gone_round(folder):
    def make():
        return [data.endless_with_no_length(folder), data.loader(folder, "streamed", **short)]

    short = {"batches_per_epoch": 3}
    resumes(folder, make, EVERY_STEP, slice(3, 6), max_epochs=2)


def test_the_batch_that_was_read_ahead_of_an_early_end_is_not_lost(folder):
    resumes(folder, lambda: data.endless_with_no_length(folder), which=slice(1), cut_at=2)


@pytest.mark.parametrize(("before", "done", "after"), [(4, 1, 8), (4, 7, 8), (8, 3, 4)])
def test_an_epoch_is_finished_with_another_batch_size(folder, before, done, after):
    def fit(batch_size, *arguments, **options):
        make = functools.partial(data.loader, folder, "indexed", batch_size=batch_size)
        return Fit(folder, make, *arguments, max_epochs=1, **options)

    first = fit(before, None, EVERY_STEP, max_steps=done)
    rest = fit(after, list(first.saved)[-1], validation=data.validation(folder, batch_size=33))
    assert sorted(n for batch in first.batches + rest.batches for n in batch) == list(range(38))
    assert rest.seen[-1][:2] == (0, -(-38 // after) - 1) and rest.validated == [0]


def test_a_state_that_does_not_fit_is_refused_only_within_an_epoch(folder):
    def fit(seed, *arguments, **options):
        return Fit(
            folder, lambda: data.loader(folder, "streamed", seed=seed), *arguments, **options
        )

    at_end, within = fit(0, max_steps=7).saved
    with pytest.raises(ValueError, match="a checkpoint from an epoch's end"):
        fit(1, within)
    assert fit(1, at_end).batches == data.epochs(folder, "streamed", 3, seed=1)[5:]


def test_a_loader_for_one_pass_serves_every_validation(folder):
    validation = data.validation(folder, batch_size=20, level=False, epochs=1)
    fit = Fit(folder, lambda: data.loader(folder, "indexed", batch_size=20), validation=validation)
    assert fit.validated == [0, 0, 1, 1, 2, 2]


def test_another_librarys_loader_gets_its_state_back(folder):
    class Counting:
        number = 0

        def __len__(self):
            return 2

        def __iter__(self):
            while True:
                self.number += 1
                yield {"number": torch.tensor([self.number])}

        def state_dict(self):
            return {"number": self.number}

        def load_state_dict(self, state):
            self.number = state["number"]

    resumes(folder, lambda: [Counting(), data.loader(folder, "indexed", batch_size=20)])


def test_nothing_is_read_twice_from_a_source_that_cannot_be(folder):
    source = sl.external({"cls": number} for number in range(6))
    loader = sl.Loader(source, fields={"number": sl.Int("cls")}, batch_size=2, output="torch")
    fit = Fit(folder, lambda: loader, max_epochs=1)
    assert fit.batches == [[0, 1], [2, 3], [4, 5]] and fit.trainer.train_dataloader is loader


def test_an_epoch_that_was_chosen_before_is_kept(folder, make):
    loader, expected = make(), plain(make(), 5)
    loader.set_epoch(2)
    assert Fit(folder, lambda: loader).batches == expected[len(expected) * 2 // 5 :]


def test_overfitting_repeats_the_same_batches(folder, make):
    fit = Fit(folder, make, overfit_batches=2, val_check_interval=2)
    assert fit.batches == plain(make())[:2] * 3


def test_other_loaders_are_left_alone_and_their_checkpoints_give_the_epoch(folder, make):
    def other():
        return torch.utils.data.DataLoader([{"number": n} for n in range(4)], batch_size=2)

    whole = resumes(folder, other)
    assert whole.batches == [[0, 1], [2, 3]] * 3
    expected = plain(make())
    assert Fit(folder, make, next(iter(whole.saved))).batches == expected[len(expected) // 3 :]


def test_a_trainer_can_be_sent_to_spawned_processes():
    trainer = pickle.loads(pickle.dumps(pl.Trainer(logger=False, accelerator="cpu")))
    assert "StreamloaderCallback" in [callback.state_key for callback in trainer.callbacks]
