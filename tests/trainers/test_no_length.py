"""Transformers and accelerate on one rank, where a loader need not know its length."""

import itertools

import pytest

from . import data

pytest.importorskip("accelerate")
transformers = pytest.importorskip("transformers")

from streamloader.trainers.accelerate import Accelerator  # noqa: E402

from .transformers_ranks import trained, trainer  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

THREE_BATCHES = {"batches_per_epoch": None, "batch_size": 10}


@pytest.mark.parametrize(("accumulated", "done"), [(1, [3, 4, 5, 6]), (2, [5, 6, 8, 9])])
def test_the_trainer_goes_on_in_the_epoch_that_it_was_in(folder, accumulated, done):
    def make():
        return data.loader(folder, "filtered", **THREE_BATCHES)

    options = {"max_steps": 8, "save_steps": 1, "gradient_accumulation_steps": accumulated}
    whole = trained(folder / "saved", make(), **options)
    assert whole == data.epochs(folder, "filtered", 4, **THREE_BATCHES)[: max(8, 6 * accumulated)]
    for step, count in enumerate(done, 3):
        path = folder / f"saved/checkpoint-{step}"
        assert trained(folder / "again", make(), path, **options) == whole[count:]


def test_the_trainer_uses_a_collator_that_it_is_given(folder):
    def collate(samples):
        return transformers.default_data_collator(samples[::-1])

    seen = trained(folder, data.loader(folder, "indexed"), collator=collate, num_train_epochs=1)
    assert seen == [batch[::-1] for batch in data.epochs(folder, "indexed", 1)]


def test_the_trainer_says_what_a_loader_lacks(folder):
    with pytest.raises(ValueError, match='output="torch"'):
        trainer(folder).evaluate(data.validation(folder, output="numpy"))
    with pytest.raises(ValueError, match="leave out metadata=False"):
        trainer(folder).evaluate(data.validation(folder, metadata=False))


@pytest.mark.parametrize("done", [1, 2, 3])
def test_accelerate_knows_the_last_batch_and_loses_none_by_that(folder, done):
    accelerator = Accelerator(cpu=True)
    loader, seen = accelerator.prepare(data.loader(folder, "filtered", **THREE_BATCHES)), []
    for batch in loader:
        seen.append(batch["number"].tolist())
        assert accelerator.gradient_state.end_of_dataloader == (len(seen) == 3)
        if len(seen) == done:
            accelerator.save_state(folder / "saved")
            break
    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(data.loader(folder, "filtered", **THREE_BATCHES))
    accelerator.load_state(folder / "saved")
    rest = itertools.islice((b["number"].tolist() for _ in range(2) for b in loader), 6 - done)
    assert [*seen, *rest] == data.epochs(folder, "filtered", 2, **THREE_BATCHES)


@pytest.mark.parametrize("kind", ["indexed", "filtered"])
@pytest.mark.parametrize("skipped", [1, 2, 3])
def test_accelerate_reads_past_batches_where_no_state_was_loaded(folder, kind, skipped):
    options = THREE_BATCHES | {"batch_size": 13 if kind == "indexed" else 10}
    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(data.loader(folder, kind, **options))
    loader.set_epoch(1)
    rest = [batch["number"].tolist() for batch in accelerator.skip_first_batches(loader, skipped)]
    assert rest == data.epochs(folder, kind, 2, **options)[3 + skipped :]
